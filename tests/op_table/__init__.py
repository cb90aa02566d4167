"""The table of operations. Each module here lists a family's `ROWS`; test_operations.py runs every check on each."""

import importlib
import pkgutil


def all_rows():
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [row for module in modules for row in getattr(module, "ROWS", ())]
