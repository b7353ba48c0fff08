"""Other libraries' models as fitted estimators."""
