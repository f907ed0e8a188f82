"""The command line: one module for each command. Each imports what is heavy only when it runs."""
