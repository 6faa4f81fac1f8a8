"""Errors, options and limits, and primitives for arrays, text, threads and kernels."""
