"""Giving some of a model's modules another forward, for a while."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def forwards_replaced(
    modules: Iterable[Any], make: Callable[[Any], Callable[..., Any]]
) -> Iterator[None]:
    """`make(module)` gives a module's new forward, and may build on its present one."""
    with ExitStack() as stack:
        for module in modules:
            stack.callback(setattr, module, "forward", module.forward)
            module.forward = make(module)
        yield
