"""Benchmarks, examples and reproductions. README.md lists their commands."""
