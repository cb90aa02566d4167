"""Saving, loading and sharing tensors."""
