"""The steps of `levels.binned` in plain torch."""
