"""Time and memory on a CUDA device. `command.PARTS` lists the parts."""
