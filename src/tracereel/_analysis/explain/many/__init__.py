"""Findings about many traces: the straggler, and what their own findings have in common."""
