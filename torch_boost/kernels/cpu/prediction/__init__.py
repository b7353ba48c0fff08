"""Predicting with fitted stumps and trees, and their SHAP values."""
