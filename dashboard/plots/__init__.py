"""Charts, maps and graph diagrams."""
