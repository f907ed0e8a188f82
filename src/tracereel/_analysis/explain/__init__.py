"""Findings: why a program, a request or a frame was slow."""
