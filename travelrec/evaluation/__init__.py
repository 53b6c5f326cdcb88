"""Offline evaluation of the recommendations against baselines, on held-out bookings."""
