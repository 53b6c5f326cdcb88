"""Conversion of scores to recommendation lists: filtering, reranking, reasons and explanations."""
