"""Fitting on the rows of several ranks of `torch.distributed`. It has run on gloo, and never on NCCL."""
