"""Computes item scores from a trained model and the users' current histories. Uses NumPy and never imports torch."""
