"""The public classes and functions that read, write and compare traces."""
