"""Action quality assessment: from a clip to a score with a calibrated prediction interval."""
