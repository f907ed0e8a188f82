"""The totals that `pstats` and snakeviz read. It is only written."""
