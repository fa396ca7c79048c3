"""Videos of recordings with their predictions drawn on."""
