"""`--keep-slow` and `--keep-of`: detail for a few time ranges, and totals for the rest."""
