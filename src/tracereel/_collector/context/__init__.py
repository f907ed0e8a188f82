"""Context: the requests, statements, HTTP calls, imports and collections of a recording."""
