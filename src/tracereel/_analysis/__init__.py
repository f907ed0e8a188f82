"""Questions about a trace of any format."""
