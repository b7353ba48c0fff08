"""The steps of `levels.binned` as Triton kernels. None reads a value back from the device."""
