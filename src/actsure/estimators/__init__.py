"""Estimators that need no torch: boosted trees on window statistics, and a linear probe."""
