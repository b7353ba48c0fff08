"""Compiling kernels, and running them on threads. Nothing outside this package imports Numba.

- Compiling: `jit` is the one way in. It relies on `linking` and `disk_cache`.
- What kernels hold: `spans`, `structs` and `vectors`.
- What Numba lacks: `instructions` and `masks`.
- Threads: `threads` for work handed out by Python, and `scheduler` and `team` for phases too short for that.
"""
