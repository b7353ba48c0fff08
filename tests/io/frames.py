"""Comparing the frames that are read."""

import pandas as pd


def values(frame):
    """Return each column as a list, with None for a missing cell."""
    return {name: [None if pd.isna(cell) else cell for cell in column] for name, column in frame.items()}
