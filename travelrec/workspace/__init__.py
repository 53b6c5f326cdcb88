"""The Python API and the services behind it: training, recommendation, backups, undo and erasure."""
