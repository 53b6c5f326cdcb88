"""Persistent storage of bookings: SQLite and Neo4j backends behind one interface."""
