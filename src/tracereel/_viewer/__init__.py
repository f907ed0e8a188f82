"""The timeline viewer and the report: an index of a trace, a server, and the page's source."""
