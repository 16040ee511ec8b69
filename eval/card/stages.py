"""One benchmark from start to end: record, fit, score. Cases and scenes each make one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from agents import Agent
from eval.card.asks import Ask, Plan
from eval.card.items import Item
from eval.card.recordings import Recorder, axis_recordings, case_recordings
from eval.card.scoring import Scorer, answers
from interventions.recording import sites_of
from probes import Activations, ProbeSet, fit
from relay_env import InputError
from relay_runs.folder import Run
from relay_runs.progress import progress


def probe_file(run: Run, recording: str, seed: int) -> Path:
    return run.path / "probes" / f"{recording}-{seed}.safetensors"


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
        self._recorder = None
        if agent.sites:
            recordings = case_recordings if noun == "cases" else axis_recordings
            self._recorder = Recorder(agent, run.path / "activations" / noun, options, recordings)

    def _asks(self, probes: Callable[[str, int], ProbeSet]) -> Callable[[Item], list[Ask]]:
        plan = Plan(self._options, self._axes, cache(probes) if self._recorder else None)
        return plan.of_case if self._noun == "cases" else plan.of_scene

    def seconds_left(self) -> float:
        """From timing a few unfinished items. Finished ones are not shown again."""
        stand_in = cache(self._stand_in)
        scorer = Scorer(self._agent, self._run, self._asks(lambda *_: stand_in()))

        def trial(items: Sequence[Item]) -> None:
            answers(self._agent, [(item, scorer.missing(item)) for item in items])

        recording = (
            _timed(self._recorder.pending(self._probed), self._recorder.record)
            if self._recorder
            else 0.0
        )
        return recording + _timed(scorer.pending(self._scored), trial)

    def complete(self) -> None:
        if self._recorder:
            self._each(
                f"Recording {self._noun}",
                self._probed,
                self._recorder.pending,
                self._recorder.record,
            )
            self._fit(self._recorder)
        asks = self._asks(lambda name, seed: ProbeSet.load(probe_file(self._run, name, seed)))
        scorer = Scorer(self._agent, self._run, asks)
        self._each(f"Scoring {self._noun}", self._scored, scorer.pending, scorer.score)

    def _each(
        self,
        description: str,
        items: Sequence[Item],
        pending: Callable[[Sequence[Item]], list[Item]],
        work: Callable[[Sequence[Item]], None],
    ) -> None:
        left = pending(items)
        with progress(description, len(items), len(items) - len(left)) as advance:
            for first in range(0, len(left), self._batch_size):
                work(batch := left[first : first + self._batch_size])
                advance(len(batch))

    def _fit(self, recorder: Recorder) -> None:
        """The matrix's probes are fitted with every seed, and the controls' with the first."""
        options, seeds = self._options, self._options["probe_seeds"]
        names = recorder.names()
        if "shuffled" in options["controls"] and "belief" in names:
            names.append("belief-shuffled")
        with progress(f"Fitting probes on {self._noun}", len(names)) as advance:
            for name in names:
                wanted = seeds if name in self._axes and self._noun == "cases" else seeds[:1]
                if left := [one for one in wanted if not probe_file(self._run, name, one).exists()]:
                    found = recorder.load(name.removesuffix("-shuffled"), self._probed)
                    if name.endswith("-shuffled"):
                        found = replace(
                            found, labels=np.random.default_rng(seeds[0]).permutation(found.labels)
                        )
                    for seed in left:
                        self._fitted(name, found, seed).save(probe_file(self._run, name, seed))
                advance(1)

    def _fitted(self, name: str, activations: Activations, seed: int) -> ProbeSet:
        try:
            return fit(
                activations, seed=seed, top=self._options["top"], scale=self._options["scale"]
            )
        except InputError as error:
            raise InputError(f"cannot fit the {name} probes: {error}") from None

    def _stand_in(self) -> ProbeSet:
        """Probes of noise. Steering with them takes as long as with the real ones."""
        rng, sites = np.random.default_rng(0), sites_of(self._agent, self._options["kind"])
        values = {
            one: rng.normal(0, 1e-3, (8, self._agent.sites[one].width)).astype(np.float32)
            for one in sites
        }
        noise = Activations(values, np.arange(8) % 2 == 0, np.arange(8) // 2)
        return fit(noise, top=self._options["top"], method="mean-difference")


def _timed(items: Sequence[Item], work: Callable[[Sequence[Item]], None]) -> float:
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
