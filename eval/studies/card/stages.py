"""One benchmark from start to end: record, fit, score. Cases and scenes each make one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from agents import Agent, Request
from agents.protocol import watched
from eval.core.asking import Ask, answers, ask_each
from eval.core.noise import PROMPTS, measure_noise, spread, under
from eval.studies.card.asks import Plan, scored
from eval.studies.card.items import Item
from eval.studies.card.recordings import Recorder
from eval.studies.card.tracing import TRACED, trace_heads
from interventions.recording import sites_of
from probes import Activations, ProbeSet, fit
from probes.defaults import TRACED_FILE
from relay_env import InputError
from relay_runs.files import is_there
from relay_runs.folder import Run
from relay_runs.ledger import Key
from relay_runs.work import produce

_KEY = ("case", "control", "axis", "variant", "condition")


def probe_file(run: Run, recording: str, seed: int) -> Path:
    if recording == TRACED:
        return run.path / TRACED_FILE
    return run.path / "probes" / f"{recording}-{seed}.safetensors"


def _table_of(key: Key) -> str:
    return "controls" if key[_KEY.index("control")] else "rows"


class Stage:
    """`noun` is `cases` or `scenes`."""

    def __init__(
        self, noun: str, agent: Agent, run: Run, items: Sequence[Item], batch_size: int
    ) -> None:
        self._noun, self._agent, self._run, self._batch_size = noun, agent, run, batch_size
        self._options = options = run.options
        self._axes = list(items[0].questions)
        everything = options["split"] == "all" and noun == "cases"
        self._scored = [item for item in items if everything or item.split == "evaluation"]
        self._probed = [item for item in items if item.split == "probe"]
        folder = run.path / "activations" / noun
        self._recorder = Recorder(agent, folder, options, noun == "cases") if agent.sites else None

    def _asks(self, probes: Callable[[str, int], ProbeSet]) -> Callable[[Item], list[Ask]]:
        plan = Plan(self._options, self._axes, cache(probes) if self._recorder else None)
        return plan.of_case if self._noun == "cases" else plan.of_scene

    def seconds_left(self) -> float:
        """From timing a few unfinished items. Finished ones are not shown again."""
        stand_in = cache(self._stand_in)
        asks = self._asks(lambda *_: stand_in())
        seconds = 0.0
        if recorder := self._recorder:
            left = [item for item in self._probed if not is_there(recorder.files(item)[-1])]
            seconds += _timed(left, recorder.record)
        table = "rows" if self._noun == "cases" else "controls"
        begun = {case for case, *_ in self._run.ledger(table).present(_KEY)}
        left = [item for item in self._scored if item.name not in begun]
        return seconds + _timed(
            left, lambda items: answers(self._agent, [a for i in items for a in asks(i)], scored)
        )

    def complete(self) -> None:
        if recorder := self._recorder:
            units = {_last_missing(recorder.files(item)): item for item in self._probed}
            title = f"Recording {self._noun}"
            produce(self._run, title, units, recorder.record, batch_size=self._batch_size)
            self._fit(recorder)
        if self._options.get("heads") == "trace" and self._noun == "cases":
            trace_heads(self._run, self._agent, self._probed)
        asks = self._asks(lambda name, seed: ProbeSet.load(probe_file(self._run, name, seed)))
        if self._recorder and self._noun == "cases":
            measure_noise(self._run, self._agent, lambda: self._samples(asks))
        title, size = f"Scoring {self._noun}", self._batch_size
        ask_each(self._run, title, self._agent, self._scored, asks, _KEY, scored, size, _table_of)

    def _samples(self, asks: Callable[[Item], list[Ask]]) -> list[Request]:
        requests = []
        for number, item in enumerate(spread(self._scored, PROMPTS)):
            question = item.questions[self._axes[number % len(self._axes)]]
            request = Request(watched(self._agent, item.role, item.clip()), question)
            conditions = [ask.condition for ask in asks(item) if ask.question == question]
            requests += under([request], conditions)
        return requests

    def _fit(self, recorder: Recorder) -> None:
        """The matrix's probes are fitted with every seed, and the controls' with the first."""
        options, seeds = self._options, self._options["probe_seeds"]
        names = sorted({name for item in self._probed for name in recorder.names(item)})
        if "shuffled" in options["controls"] and "belief" in names:
            names.append("belief-shuffled")

        def files(name: str) -> dict[Path, int]:
            wanted = seeds if name in self._axes and self._noun == "cases" else seeds[:1]
            return {probe_file(self._run, name, seed): seed for seed in wanted}

        def make(batch: Sequence[str]) -> None:
            [name] = batch
            recorded = recorder.load(name.removesuffix("-shuffled"), self._probed)
            if name.endswith("-shuffled"):
                labels = np.random.default_rng(seeds[0]).permutation(recorded.labels)
                recorded = replace(recorded, labels=labels)
            for file, seed in files(name).items():
                try:
                    if not is_there(file):
                        fit(recorded, seed=seed, top=options["top"], scale=options["scale"]).save(
                            file
                        )
                except InputError as error:
                    raise InputError(f"cannot fit the {name} probes: {error}") from None

        units = {_last_missing(list(files(name))): name for name in names}
        produce(self._run, f"Fitting probes on {self._noun}", units, make)

    def _stand_in(self) -> ProbeSet:
        """Probes of noise. Steering with them takes as long as with the real ones."""
        rng, sites = np.random.default_rng(0), sites_of(self._agent, self._options["kind"])
        values = {
            site: rng.normal(0, 1e-3, (8, self._agent.sites[site].width)).astype(np.float32)
            for site in sites
        }
        noise = Activations(values, np.arange(8) % 2 == 0, np.arange(8) // 2)
        return fit(noise, top=self._options["top"], method="mean-difference")


def _last_missing(files: Sequence[Path]) -> Path:
    """The file that shows a unit to be done: its last, or one that has been deleted since."""
    return next((file for file in reversed(files) if not is_there(file)), files[-1])


def _timed(items: Sequence[Item], work: Callable[[Sequence[Item]], object]) -> float:
    seconds = 0.0
    for controlled in (True, False):
        if alike := [item for item in items if item.controlled == controlled]:
            # Protagonists and blocks differ in how many distinct frames they have.
            count = min(len(alike), max(2, min(6, len(alike) // 15)))
            sample = [alike[(2 * k + 1) * len(alike) // (2 * count)] for k in range(count)]
            start = time.perf_counter()
            work(sample)
            seconds += (time.perf_counter() - start) / len(sample) * len(alike)
    return seconds
