"""The catalog's departures, and their matching to users' dates."""
