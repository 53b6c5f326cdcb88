"""The workspace directory: its files, settings and lock, and store selection."""
