"""Rerunning the papers' experiments, and laying out their tables."""
