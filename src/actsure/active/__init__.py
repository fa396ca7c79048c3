"""Active learning: which spans to label next, and a quick model that pre-fills them."""
