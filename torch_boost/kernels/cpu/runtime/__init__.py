"""Compiling kernels, and running them on threads."""
