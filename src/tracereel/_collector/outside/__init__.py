"""Reading a Python process that has no probe, for `dump` and `attach`. Nothing in it is changed."""
