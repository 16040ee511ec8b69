"""Setting a context variable for one block. From Python 3.14 on, `ContextVar.set` does this."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")


@contextmanager
def set_to(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """The variable has this value inside the block, and its earlier one afterwards."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
