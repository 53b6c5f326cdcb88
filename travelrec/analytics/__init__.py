"""Aggregates of the stored data and the model that the dashboard displays."""
