"""Readers that turn files, DataFrames and Cypher queries into chunks of text cells."""
