"""Finishing a recording from its file's checkpoints."""
