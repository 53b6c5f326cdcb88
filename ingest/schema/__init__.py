"""Inference and validation of a table's column mapping and value formats."""
