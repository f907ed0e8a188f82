"""The C, C++ and Rust frames of samples, for `--native`. Only that option imports this package."""
