"""The stored bookings as arrays, and the data derived from them: the catalog, prices, counts and splits."""
