"""Getting a user's factory to make envs that can draw the observer's view."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from relay_env.outside.drivers import driver_of

_MODE = "rgb_array"


def draws(env: Any) -> bool:
    """Whether its `render()` gives a picture."""
    return getattr(env.unwrapped, "render_mode", None) == _MODE


def drawing_factory(make: Callable[..., Any], env: Any) -> Callable[[], Any]:
    """`make`, with pictures turned on if its `env` offers them and has no other mode set.

    Envs such as chess load their images when they are made, so the mode goes to the factory. If
    that takes none, it is set afterwards, provided that the env can then draw.
    """
    modes = getattr(env, "metadata", {}).get("render_modes") or ()
    if _MODE not in modes or getattr(env.unwrapped, "render_mode", None) is not None:
        return make
    for factory in (partial(make, render_mode=_MODE), partial(_with_mode_set, make)):
        try:
            trial = driver_of(factory())
            trial.reset(seed=0)
            trial.env.render()
        except Exception as error:  # an env that cannot draw can still be played
            cause = error
        else:
            return factory
    warnings.warn(
        f"replays show no observer's view, since this env's render() fails ({cause!r}). If the env "
        "needs its `render_mode` when it is made, let your factory take it and pass it on",
        stacklevel=2,
    )
    return make


def _with_mode_set(make: Callable[[], Any]) -> Any:
    env = make()
    env.unwrapped.render_mode = _MODE
    return env
