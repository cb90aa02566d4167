"""The working parts of the modules in `compat/catalog.py`. Each file's `__all__` is what it gives them."""
