"""Recording from pytest and from IPython."""
