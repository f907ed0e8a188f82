"""Sampling each thread's stack and wait from outside, without stopping it."""
