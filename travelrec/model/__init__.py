"""The in-memory representation of a trained model, and its file format."""
