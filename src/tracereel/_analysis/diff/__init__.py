"""Comparing two sets of runs, and judging whether the new one is a regression."""
