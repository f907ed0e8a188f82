"""Finding many traces, working on them in parallel, and merging them."""
