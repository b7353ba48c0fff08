"""Time and memory on the CPU, beside other libraries. `command.PARTS` lists the parts."""
