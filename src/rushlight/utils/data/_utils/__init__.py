"""The parts of the loader. Libraries import `collate`, `pin_memory` and `worker` by these paths."""
