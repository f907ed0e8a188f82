"""All that runs inside the traced program. It imports next to nothing, and starts no thread."""
