"""Readers of the files that pose trackers and motion capture systems write."""
