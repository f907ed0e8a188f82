"""Work on Arrow batches that many packages need: spilling, sorting, nesting, pairing and SQL."""
