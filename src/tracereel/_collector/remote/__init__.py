"""Answering requests to a running recording: captures over the network, and snapshots."""
