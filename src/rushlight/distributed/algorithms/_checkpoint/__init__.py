"""Checkpointing whole modules."""
