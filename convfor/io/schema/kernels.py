"""Kernels, bound or not. Anchors are stored as the kernel's ``prepare`` gives them."""

from ... import kernels
from ..entry import Entry

ENTRIES = [
    Entry("kernel.Gaussian", kernels.Gaussian, "gamma centre"),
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
]
