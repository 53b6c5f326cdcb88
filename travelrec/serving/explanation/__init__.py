"""Explains recommendations: attributes each score to causes and visits, and generates the reason sentence."""
