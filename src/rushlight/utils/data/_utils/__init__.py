"""Parts of the loader that libraries import by these paths."""
