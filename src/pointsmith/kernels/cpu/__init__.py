"""Numba kernels, vectorised for the CPU that they compile on."""
