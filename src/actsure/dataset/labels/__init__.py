"""Loading annotations, pairing and aligning them with recordings, and resolving tracks."""
