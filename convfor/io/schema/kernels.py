"""Kernels, bound or not. Anchors are stored as the kernel's ``prepare`` gives them."""

from convfor import kernels
from convfor.fit.linalg.concurrent import ConcurrentMap, Context, Reading
from convfor.io.entry import Entry
from convfor.kernels import base, given

ENTRIES = [
    Entry("kernel.Gaussian", kernels.Gaussian, "gamma centre"),
    Entry("kernel.Matern", kernels.Matern, "nu gamma centre"),
    Entry("kernel.Linear", kernels.Linear, "centre"),
    Entry("kernel.Named", kernels.Named, "name gamma"),
    Entry("kernel.Custom", given.FunctionKernel, "function"),
    Entry("kernel.Precomputed", kernels.Precomputed, "columns"),
    Entry("kernel.Matrix", given.Matrix, "values"),
    Entry("kernel.Identity", kernels.Identity, "points weights"),
    Entry("kernel.Shifted", base.Shifted, "kernel constant"),
    Entry("kernel.Scaled", base.ScaledKernel, "factor kernel"),
    Entry("kernel.OnVariables", base.OnVariables, "kernel names columns"),
    Entry("kernel.Sum", base.KernelSum, "terms ends"),
    Entry("kernel.Product", base.KernelProduct, "terms ends"),
    Entry("kernel.Weighted", base.WeightedKernel, "kernel weights columns centre factors curves"),
    Entry("kernel.Concurrent", kernels.Concurrent, "weights location lag n_components centred"),
    Entry("concurrent.Map", ConcurrentMap, "context features probes"),
    Entry("concurrent.Context", Context, "readings origin span factor lag"),
    Entry("concurrent.Reading", Reading, "columns places factor"),
]
