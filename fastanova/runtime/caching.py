"""Attributes that are computed on first use."""

import functools
from typing import TYPE_CHECKING, Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """``functools.cached_property`` without the lock that Python 3.11 shares among instances.

    That lock would serialise threads, and a fork could inherit it while held.
    """

    if not TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
