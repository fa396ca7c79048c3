"""Training a segmenter, and predicting with it."""
