"""From a trial's cuts to edits, and from those to rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from torch import Tensor

import agents
from agents import Agent, Condition
from eval.surgery.reading import UNSURE, probe_file
from eval.surgery.subjects import Model
from eval.surgery.trials import EVENTS, Cut, Trial
from interventions import Swap, motor_push, random_swap, swap
from interventions.recording import Moment, moments_of
from interventions.swap import logit_slopes, subspace_of
from probes import ProbeSet
from relay_env.tmaze.maze import SCOUT
from relay_runs.folder import Row

_EPISODES_AT_ONCE = 64


@dataclass(eq=False)
class Patient:
    """A model that is loaded, with what its edits are made from."""

    model: Model
    agent: Agent
    run: Path
    _probes: dict[tuple[str, bool], ProbeSet] = field(default_factory=dict)

    def probes(self, timing: str, unsure: bool = False) -> ProbeSet:
        if (timing, unsure) not in self._probes:
            file = probe_file(self.model, self.run, timing, unsure)
            self._probes[timing, unsure] = ProbeSet.load(file)
        return self._probes[timing, unsure]

    @cached_property
    def donors(self) -> dict[int, Moment]:
        """The moment of choice for each class, in a layout that neither probes nor trials use."""
        model, subject = self.model, self.model.subject
        twins = model.episodes(len(subject.classes), "validation", **subject.plain)
        found = moments_of(self.agent, twins, model.role, subject.label, EVENTS["late"])
        return {int(one.label): one for own in found for one in own}

    @cached_property
    def slopes(self) -> dict[str, Tensor]:
        return logit_slopes(self.agent, self.donors[0].request, self.agent.sites)

    def edit(self, cut: Cut) -> Swap:
        probes = self.probes(cut.timing)
        if cut.target is None:
            return self._doubt(cut, probes)
        if cut.edit == "donor":
            request = replace(self.donors[cut.target].request, record=tuple(self.agent.sites))
            return swap(probes, self.agent.decide([request])[0].activations)
        sites, rank = [cut.site] if cut.site else None, 1 if cut.edit == "one direction" else None
        return self._controlled(cut, swap(probes, cut.target, sites=sites, rank=rank))

    def _doubt(self, cut: Cut, probes: ProbeSet) -> Swap:
        if cut.edit == "midpoint":
            middle = {site: subspace_of(probes, site).means.mean(axis=0) for site in probes.top}
            return swap(probes, middle, strength=cut.strength)
        wider = self.probes(cut.timing, unsure=True)
        unsure = wider.source["classes"].index(UNSURE)
        return self._controlled(cut, swap(wider, unsure, strength=cut.strength))

    def _controlled(self, cut: Cut, edit: Swap) -> Swap:
        """`edit` itself, or the control that the cut names."""
        if cut.edit.startswith("random"):
            return random_swap(edit, 100 * self.model.seed + cut.draw)
        if cut.edit.startswith("motor"):
            options = {k: one.option for k, one in self.donors.items() if one.option is not None}
            wanted = SCOUT if cut.target is None else options[cut.target]
            rivals = [one for one in options.values() if one != wanted]
            return motor_push(edit, self.slopes, wanted, rivals)
        return edit

    def rows(self, trial: Trial) -> list[Row]:
        """Only the first layout's rows keep their decisions, which would be most of the file."""
        classes, episodes = self.model.subject.classes, trial.episodes()
        cuts = {cut.name(classes): cut for cut in trial.cuts}
        conditions = [
            Condition(
                name, [] if cut.edit == "none" else [self.edit(cut)], event=EVENTS[cut.timing]
            )
            for name, cut in cuts.items()
        ]
        team = {self.model.role: self.agent}
        return [
            {
                **row,
                **vars(cuts[row["condition"]]),
                "model": self.model.name,
                "trial": trial.name,
                "decisions": row["decisions"] if row["family"] == episodes[0].family else [],
            }
            for row in agents.run(team, episodes, conditions, batch_size=_EPISODES_AT_ONCE)
        ]
