"""Parsers that convert text cells to typed values."""
