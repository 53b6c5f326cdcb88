"""The Neo4j store, which modifies only nodes whose labels begin with `Travelrec`."""
