"""Offline reference data: places, nationalities, and synonyms for transports and accommodations."""
