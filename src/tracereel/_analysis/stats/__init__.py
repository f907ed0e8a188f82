"""Statistics of sites, call trees, and reports on the other tables."""
