"""Accuracy, calibration and coverage metrics."""
