"""Sensor tables."""
