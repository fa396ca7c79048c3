"""The files that actsure writes and reads back, each with an explicit schema."""
