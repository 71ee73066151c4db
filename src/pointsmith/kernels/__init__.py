"""Tuned kernels: arrays in, arrays out. They trust their arguments, which `ops` checks."""
