"""Following the blocks that `--allocations` samples, from their allocation to their free."""
