"""The tree engine in Triton: histograms bound, and rows decide. All members' new nodes are searched at once."""
