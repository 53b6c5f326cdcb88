"""The load report, the diff against the stored rows, and rejected rows."""
