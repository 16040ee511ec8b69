"""Fitting a run's probe sets, each once: a stopped run keeps what it has recorded."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from agents import Agent
from eval.core.methods.options import ProbeOptions
from interventions.interchange import BELIEF, Twins
from interventions.recording import record_each, sites_of
from probes import Activations, ProbeSet, fit
from probes.probe_set import FILE_NAME
from relay_env import Episode
from relay_env.errors import InputError, require_int
from relay_runs.folder import Run
from relay_runs.work import Unit, produce

Axes = Mapping[str | None, ProbeSet]
"""Probe sets by axis. A lone probe set has the axis None."""


def fitted(
    run: Run,
    agent: Agent,
    episodes: Sequence[Episode],
    options: ProbeOptions,
    batch_size: int,
    folder: str = "",
) -> ProbeSet:
    """The run's probe set, from episodes that the expert plays and the agent watches. A second
    set needs a `folder` of its own inside the run's."""
    if options.top is not None:
        require_int("top", options.top, 1, len(sites_of(agent, options.kind)))
    # To write into a memory, all its parts are probed, on the one step of the write.
    once = bool(options.apart) and remembers(agent)
    how = {name: getattr(options, name) for name in ("label", "kind", "contrast", "when")}

    def record(batch: Sequence[Episode]) -> list[Activations]:
        each = record_each(agent, batch, role=run.options["role"], **how)
        return [samples.take(np.arange(len(samples))[:1]) for samples in each] if once else each

    settings = {name: getattr(options, name) for name in ("top", "method", "scale", "nonlinear")}
    if once and options.top is None:
        settings["top"] = len(sites_of(agent, options.kind))
    return fitted_from(run, {e.name: e for e in episodes}, record, batch_size, folder, **settings)


def fitted_from(
    run: Run,
    units: Mapping[str, Unit],
    record: Callable[[Sequence[Unit]], Sequence[Activations]],
    batch_size: int,
    folder: str = "",
    **settings: Any,
) -> ProbeSet:
    """The run's probe set. Each unit's activations are saved, so a stopped run loses little."""
    if ((home := run.path / folder) / FILE_NAME).exists():
        return ProbeSet.load(home)
    files = {name: home / "activations" / f"{name}.safetensors" for name in units}

    def save(names: Sequence[str]) -> None:
        for name, samples in zip(names, record([units[name] for name in names]), strict=True):
            samples.save(files[name])

    def fit_all(_: object) -> None:
        activations = Activations.join([Activations.load(file) for file in files.values()])
        if not len(activations):
            raise InputError(
                "nothing was recorded: the role has no decision, or --when never holds"
            )
        fit(activations, seed=42 + run.options["seed"], **settings).save(home / FILE_NAME)

    named = {file: name for name, file in files.items()}
    produce(run, "Recording activations", named, save, batch_size=batch_size)
    produce(run, "Fitting probes", {home / FILE_NAME: None}, fit_all)
    return ProbeSet.load(home)


def fitted_on_twins(
    run: Run,
    twins: Twins,
    sites: tuple[str, ...],
    batch_size: int,
    folder: str = "",
    cell: int = BELIEF,
    pixels: bool = False,
    **settings: Any,
) -> ProbeSet:
    """The same from pairs of clips, under one `cell`'s question. `pixels` adds that control."""

    def record(numbers: Sequence[int]) -> list[Activations]:
        return [twins.activations(number, sites, cell, pixels) for number in numbers]

    numbers = {pair.name: number for number, pair in enumerate(twins.pairs)}
    return fitted_from(run, numbers, record, batch_size, folder, **settings)


def kept_probes(run: Run, description: str, name: str, make: Callable[[], ProbeSet]) -> ProbeSet:
    """The probe set that `make` gives. It is made once, and then read from the file `name`."""
    file = run.path / name
    produce(run, description, {file: None}, lambda _: make().save(file))
    return ProbeSet.load(file)


def remembers(agent: Agent) -> bool:
    """Whether an edit stays in the agent's memory."""
    return any(site.persists for site in agent.sites.values())


def digest(axes: Axes) -> str:
    """Names the probes by what is in them, wherever their files lie."""
    checksum = hashlib.sha256()
    for probes in axes.values():
        checksum.update(repr(probes.top).encode() + probes.reader.weights.tobytes())
        for probe in probes.probes.values():
            checksum.update(probe.direction.tobytes())
            if probes.traced or probes.outside:  # these also bring the length of the edit
                checksum.update(repr(probes.strength * probe.scale).encode())
    return checksum.hexdigest()[:16]
