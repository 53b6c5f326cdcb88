"""Selection of the final lists from scored candidates: diversity, exposure caps and the trip to show."""
