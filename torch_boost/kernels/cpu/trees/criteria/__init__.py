"""What each criterion owns: how rows become integer lanes, and what a cut scores. A lower score is better."""
