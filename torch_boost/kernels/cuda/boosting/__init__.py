"""A round of gradient boosting apart from its trees, as Triton kernels. None reads a value back from the device."""
