"""Helpers that know nothing of traces. None imports numpy, so the collector may use them all."""
