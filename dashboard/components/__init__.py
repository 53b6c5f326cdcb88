"""Widgets and HTML fragments that several views share."""
