"""What `tracereel record` and the cell magic say once the program has ended."""
