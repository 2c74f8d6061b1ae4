"""Refuse at once what could never fit in memory."""

import os


def _installed() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")  # Windows commits memory as it is asked for, so NumPy refuses
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


_INSTALLED = _installed()


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > _INSTALLED:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.0f} GB, and this machine has "
            f"{_INSTALLED / 1e9:,.0f} GB. {remedy}"
        )
