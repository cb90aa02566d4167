"""Layers, by family. `rushlight.nn` exports them."""
