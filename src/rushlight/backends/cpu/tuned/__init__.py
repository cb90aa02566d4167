"""Planners that hand a primitive to the C++ library, by family."""
