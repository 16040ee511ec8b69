"""A checksum of any edit or agent that does not say itself what decides its answers."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_DEEPEST = 12


def fingerprint(thing: Any) -> str:
    """Of the numbers, texts and code that can be reached from `thing`. Globals are not followed."""
    digest = hashlib.sha256()
    for piece in _pieces(thing, ()):
        digest.update(piece)
    return digest.hexdigest()[:16]


def _pieces(thing: Any, above: tuple[int, ...]) -> Iterator[bytes]:
    if thing is None or isinstance(thing, str | bytes | int | float | range):
        yield repr(thing).encode()
    elif isinstance(thing, type | ModuleType):
        yield thing.__name__.encode()
    elif hasattr(thing, "detach"):
        yield thing.detach().float().cpu().numpy().tobytes()
    elif hasattr(thing, "tobytes"):
        yield thing.tobytes()
    elif id(thing) not in above and len(above) < _DEEPEST:
        yield type(thing).__name__.encode()
        for part in _parts(thing):
            yield from _pieces(part, (*above, id(thing)))


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, cells]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if hasattr(thing, "identity") and hasattr(thing, "decide"):
        return [thing.identity.get("weights", thing.identity)]
    if hasattr(thing, "state_dict"):
        return [thing.state_dict()]
    # A cached property is there only once it is used. `fitted` only vouches for an edit.
    return [
        (name, value)
        for name, value in getattr(thing, "__dict__", {}).items()
        if name != "fitted" and not isinstance(getattr(type(thing), name, None), cached_property)
    ]
