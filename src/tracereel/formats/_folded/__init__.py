"""Folded stacks, which flame graph tools read. It is only written."""
