"""The tree engine on the CPU. Histograms bound what any threshold can score, and rows decide. Start in `grow`."""
