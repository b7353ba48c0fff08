"""Inputs as tensors: validation, label and category codes, sparse matrices and sorted columns."""
