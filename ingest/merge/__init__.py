"""Merging of parsed rows with the stored rows."""
