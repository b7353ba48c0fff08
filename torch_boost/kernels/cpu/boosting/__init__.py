"""Gradient boosting's passes over the rows."""
