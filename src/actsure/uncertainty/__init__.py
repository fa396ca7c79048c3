"""From log-probabilities to segments, confidence, intervals and novelty flags."""
