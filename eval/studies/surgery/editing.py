"""From an experiment's plans to edits, and from those to rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

import agents
from agents import Agent, Condition, Placed, Request
from eval.studies.surgery.experiments import EVENTS, EditPlan, Experiment
from eval.studies.surgery.models import Model
from eval.studies.surgery.reading import UNSURE, probe_file
from interventions import Swap, motor_push, random_swap, swap
from interventions.recording import Moment, moments_of
from interventions.swap import logit_slopes, subspace_of
from probes import ProbeSet
from relay_runs.folder import Row

_EPISODES_AT_ONCE = 64


@dataclass(eq=False)
class Editor:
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
        """The moment of choice for each class, in a layout that is used for nothing else."""
        model, fact = self.model, self.model.fact
        twins = model.episodes(len(fact.classes), "validation", **fact.plain)
        by_episode = moments_of(self.agent, twins, model.role, fact.label, EVENTS["late"])
        return {int(moment.label): moment for recorded in by_episode for moment in recorded}

    @cached_property
    def slopes(self) -> dict[str, Tensor]:
        return logit_slopes(self.agent, self.donors[0].request, self.agent.sites)

    def samples(self) -> list[Request]:
        """The moments of choice, each swapped to the first class: for the noise floor."""
        placed = Placed(self.edit(EditPlan("swap", target=0)))
        return [replace(moment.request, edits=(placed,)) for moment in self.donors.values()]

    def edit(self, plan: EditPlan) -> Swap:
        probes = self.probes(plan.timing)
        if plan.target is None:
            return self._doubt(plan, probes)
        if plan.edit == "donor":
            request = replace(self.donors[plan.target].request, record=tuple(self.agent.sites))
            return swap(probes, self.agent.decide([request])[0].activations)
        sites = [plan.site] if plan.site else None
        rank = 1 if plan.edit == "one direction" else None
        return self._controlled(plan, swap(probes, plan.target, sites=sites, rank=rank))

    def _doubt(self, plan: EditPlan, probes: ProbeSet) -> Swap:
        if plan.edit == "midpoint":
            middle = {site: subspace_of(probes, site).means.mean(axis=0) for site in probes.top}
            return swap(probes, middle, strength=plan.strength)
        wider = self.probes(plan.timing, unsure=True)
        unsure = wider.source["classes"].index(UNSURE)
        return self._controlled(plan, swap(wider, unsure, strength=plan.strength))

    def _controlled(self, plan: EditPlan, edit: Swap) -> Swap:
        """`edit` itself, or the control that the plan names."""
        if plan.edit.startswith("random"):
            return random_swap(edit, 100 * self.model.seed + plan.draw)
        if plan.edit.startswith("motor"):
            options = {
                k: donor.option for k, donor in self.donors.items() if donor.option is not None
            }
            wanted = options[plan.target] if plan.target is not None else self.model.fact.scout or 0
            rivals = [option for option in options.values() if option != wanted]
            return motor_push(edit, self.slopes, wanted, rivals)
        return edit

    def rows(self, experiment: Experiment) -> list[Row]:
        """Only the first layout's rows keep decisions and readings: they would fill the file."""
        classes, episodes = self.model.fact.classes, experiment.episodes()
        about = {"model": self.model.name, "trial": experiment.name}
        conditions = [
            Condition(
                plan.name(classes),
                [] if plan.edit == "none" else [self.edit(plan)],
                event=EVENTS[plan.timing],
                fields=vars(plan) | about,
            )
            for plan in experiment.plans
        ]
        play = partial(agents.run, {self.model.role: self.agent}, batch_size=_EPISODES_AT_ONCE)
        first = [episode for episode in episodes if episode.seed == episodes[0].seed]
        reader = None if self.model.is_twin else self.probes("late").reader
        later = play(rest, conditions) if (rest := episodes[len(first) :]) else []
        return play(first, conditions, reader=reader) + [{**row, "decisions": []} for row in later]
