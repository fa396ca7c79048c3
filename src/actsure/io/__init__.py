"""Readers and writers of user-supplied file formats."""
