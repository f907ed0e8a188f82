"""What several formats need. It is no format itself."""
