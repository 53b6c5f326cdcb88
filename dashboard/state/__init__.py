"""State that outlives a script run: the workspace, query parameters, caches and background jobs."""
