"""Pairing and validating recordings, labels, scores and splits."""
