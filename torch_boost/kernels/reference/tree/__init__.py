"""The tree engine in plain torch, on any device: all open nodes of all members are searched at once, by sorting."""
