"""Small run folders for the tests of reports, and the `relay` command in process."""

from dataclasses import replace

import numpy as np

import agents
from agents import NO_EDIT, Condition
from eval.core.episodes import episodes_of
from relay_cli.main import main
from relay_runs.folder import open_run

MAP = "1a.#2b.#...\n3..A...B..G\n...#...#...\n"


def relay(*arguments):
    try:
        return main([str(one) for one in arguments])
    except SystemExit as stop:
        return stop.code


def played(path, name="oracle", count=2, **options):
    """A run of `relay rollout` without its report."""
    options = {"episodes": count, "seed": 0, "role": "holder_0", **options}
    team = {options["role"]: agents.load(name)}
    with open_run(path, "rollout", {**options, "agent": {options["role"]: name}}, {}) as run:
        run.append(agents.run(team, episodes_of(options, count), [NO_EDIT]))
    return run


class Talker:
    """Says No by a margin of 2 until it has seen the crossing, and writes `text` throughout."""

    abilities = agents.Abilities("decision", privileged=True)

    def __init__(self, text):
        self.text, self.sites = text, {}

    def start(self, role):
        return None

    def observe(self, memories, observations):
        return [view.truth["belief"] for view in observations]

    def decide(self, requests):

        said = agents.Decision(np.zeros(2), reply=f"reply {self.text}", prompt=f"ask {self.text}")
        return [
            replace(
                said,
                logits=np.array([0, 2.0 if r.memory else -2.0]),
                activations={"s": r.memory},
                reasoning=f"seen: {r.memory}",
            )
            for r in requests
        ]


class Belief:
    sites = ("s",)

    def read(self, values):
        return 7.0 if values["s"] else -5.0


def talked(path, episodes, text="hello", pushed="pushed"):
    """Under `pushed` the talker lets go at once, and under `none` when it should."""
    conditions = [NO_EDIT, Condition(pushed, offset=3.0, role="holder_0")]
    options = {"episodes": len(episodes), "seed": 0, "role": "holder_0"}
    with open_run(path, "rollout", options, {}) as run:
        run.append(agents.run({"holder_0": Talker(text)}, episodes, conditions, reader=Belief()))
    return run
