"""Libraries that only some users need."""

import importlib
from typing import Any


def optional(module: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}: pip install 'fastanova[{extra}]'"
        ) from error
