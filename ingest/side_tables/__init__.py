"""Readers for the auxiliary tables passed as options: aliases, exchange rates and requests."""
