"""The own-code view: a trace with the libraries folded away."""
