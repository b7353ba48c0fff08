"""Fitted models in other libraries' formats."""
