"""Kernels, bound or not. Anchors are stored as the kernel's ``prepare`` gives them."""

from ... import kernels
from ...linalg.concurrent import ConcurrentMap, Context, Reading
from ..entry import Entry

ENTRIES = [
    Entry("kernel.Gaussian", kernels.Gaussian, "gamma centre"),
    Entry("kernel.Matern", kernels.Matern, "nu gamma centre"),
    Entry("kernel.Linear", kernels.Linear, "centre"),
    Entry("kernel.Named", kernels.Named, "name gamma"),
    Entry("kernel.Custom", kernels.Custom, "function"),
    Entry("kernel.Precomputed", kernels.Precomputed, "columns"),
    Entry("kernel.Matrix", kernels.Matrix, "values"),
    Entry("kernel.Identity", kernels.Identity, "points weights"),
    Entry("kernel.Shifted", kernels.Shifted, "kernel constant"),
    Entry("kernel.Scaled", kernels.Scaled, "factor kernel"),
    Entry("kernel.OnVariables", kernels.OnVariables, "kernel names columns"),
    Entry("kernel.Sum", kernels.Sum, "terms ends"),
    Entry("kernel.Product", kernels.Product, "terms ends"),
    Entry("kernel.Weighted", kernels.Weighted, "kernel weights columns centre factors curves"),
    Entry("kernel.Concurrent", kernels.Concurrent, "weights location lag n_components centred"),
    Entry("concurrent.Map", ConcurrentMap, "context features probes"),
    Entry("concurrent.Context", Context, "readings origin span factor lag"),
    Entry("concurrent.Reading", Reading, "columns places factor"),
]
