"""What the counters did during each zone."""
