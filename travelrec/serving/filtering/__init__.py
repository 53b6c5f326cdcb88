"""Filters and eligibility rules that decide which trips a user may be offered."""
