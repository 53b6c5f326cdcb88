"""Posted bookings: an exact upsert of rows from an API client, without the inference of the file loader."""
