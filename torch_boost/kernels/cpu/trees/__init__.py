"""The tree engine: one node at a time, by histograms of bins or by sorting."""
