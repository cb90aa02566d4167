"""Spilling: keeping a value's bytes somewhere larger and slower, so that its buffer can go."""
