"""The names at the top level of the package, by family."""
