"""The HTTP API for recommendations, bookings and feedback. It delegates to `Workspace`. See docs/http.md."""
