"""One package for each trace format. `_registry.py` lists them."""
