"""A tensor's bare fields, storages, graph nodes, dtypes, devices, and the dispatcher."""
