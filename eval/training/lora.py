"""`relay train lora`: tune a VLM on beliefs, on actions, or on the team's return."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast, get_args

import numpy as np

from agents import NO_EDIT, Agent, VLMOptions
from agents.vlm.agent import VLMAgent
from agents.vlm.differentiable import fast_engine
from agents.vlm.tuned import CONFIG_FILE
from eval.options import DEMO_MODEL, RunOptions, WorldOptions, episodes_of, flat, started
from eval.playing import play, play_baselines
from eval.routing.asking import Asker
from eval.routing.glance import glance
from eval.routing.study import MIN_PAIRS, pairs_of
from eval.team import identities, load_team
from relay_env import InputError, worlds
from relay_env.errors import require_choice, require_int
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from relay_runs.work import produce
from train.lora import TRAINER_FILE, Tuner
from train.reward import reinforced
from train.supervised import WIDER, Supervised

Goal = Literal["action", "belief", "reward"]
OBJECTIVES: tuple[Goal, ...] = get_args(Goal)
STEPS = {"belief": 90, "action": 180, "reward": 60}
ONE_FRAME = VLMOptions(frames=1, frame_size=192)
_SAVE_EVERY = 10

Loader = Callable[[str], Agent]


@dataclass(frozen=True)
class TuneOptions:
    polish: int = 30
    """Further steps for action, on hard clips that are sought in three times the layouts."""
    examples: int = 16
    """Prompts in each step."""
    rate: float = 3e-3
    """The highest learning rate, for keys and values. The other maps get a tenth of it."""
    rank: int = 8
    """The rank of the adapter."""
    layouts: int = 600
    """Training episodes to draw clips from."""
    checkpoints: int = 4
    """Adapters kept along the way. Each is probed and questioned on validation pairs."""
    checkpoint_pairs: int = 10
    """Pairs of clips for that; the probes get three times as many."""

    def __post_init__(self) -> None:
        for name in ("examples", "rank", "checkpoints"):
            require_int(name, getattr(self, name), 1)
        require_int("polish", self.polish, 0)
        require_int("layouts", self.layouts, 2)
        require_int("checkpoint_pairs", self.checkpoint_pairs, MIN_PAIRS // 2)
        if not 0 < self.rate <= 1:
            raise InputError(f"rate must be above 0 and at most 1, not {self.rate}")


@dataclass(frozen=True)
class Lora:
    """Tune a VLM with LoRA, then play it on held-out layouts. The run folder loads as --agent."""

    agent: str = DEMO_MODEL
    """A hub id or a folder."""
    objective: Goal = "action"
    """belief: the belief question only. action: the decision, in both wordings and under both
    rules. reward: policy gradient on the team's return alone."""
    steps: int | None = None
    """By default 90 for belief, 180 for action and 60 for reward."""
    episodes: int = 40
    """Held-out episodes to play afterwards."""
    role: str | None = None
    """The holder that the model plays; by default holder_0."""
    tune: TuneOptions = field(default_factory=TuneOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = ONE_FRAME


def lora(options: Lora, load: Loader | None = None) -> Run:
    """`load` turns a name into a fresh agent."""
    require_choice("objective", options.objective, OBJECTIVES)
    role = options.world.role(options.role)
    worlds.quiz(options.world.world, role)
    if (options.vlm.control, options.vlm.readout) != ("decision", "score"):
        raise InputError("tuning needs --control decision and --readout score")
    if (Path(options.agent).expanduser() / CONFIG_FILE).exists():
        raise InputError(f"{options.agent} is an adapter; tune the model that it was made from")
    steps = STEPS[options.objective] if options.steps is None else options.steps
    config = {**flat(options), "agent": {role: options.agent}, "role": role}
    config["steps"] = require_int("steps", steps, 1)
    episodes = episodes_of(config, options.episodes)
    load = load or (lambda name: load_team({role: name}, options.vlm, options.run)[role])
    base = load(options.agent)
    fast_engine(base)
    with started("train lora", options.run, config, identities({role: base})) as run:
        unit = {run.path / CONFIG_FILE: cast(VLMAgent, base)}
        produce(run, "Tuning", unit, lambda agents: _tune(run, agents[0], options))
        del base, unit  # the saved adapter is what plays, and two models may not fit
        team = {role: load(str(run.path))}
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing the tuned model")
        play_baselines(run, team, episodes, options.run.batch_size)
    return run


def _tune(run: Run, agent: VLMAgent, options: Lora) -> None:
    role, steps, tune = run.options["role"], run.options["steps"], options.tune
    quiz, layouts = (
        worlds.quiz(options.world.world, role),
        episodes_of(run.options, WIDER * tune.layouts, "fit"),
    )
    if options.objective == "reward":
        objective = reinforced(agent, layouts[: tune.layouts], role, tune.examples)
    else:
        action = options.objective == "action"
        objective = Supervised(agent, layouts, role, quiz, tune.examples, action=action)
    pairs = pairs_of(run.options, 4 * tune.checkpoint_pairs, "validation")
    total = steps + tune.polish * (options.objective == "action")
    tuner = Tuner(agent, steps, tune.rank, tune.rate, options.run.seed, total - steps)
    if (run.path / TRAINER_FILE).exists():
        tuner.restore(run.path / TRAINER_FILE)
    kept = {round(steps * k / tune.checkpoints) for k in range(tune.checkpoints + 1)} | {total}
    logged = {row["step"]: row for row in run.rows("curve")}
    seconds = logged.get(tuner.step, {}).get("seconds", 0.0)
    stops = sorted({*kept, *range(0, total, _SAVE_EVERY)})
    with progress(f"Tuning on {options.objective}", total, tuner.step) as advance:
        for stop in stops[stops.index(tuner.step) :]:
            start = time.monotonic()
            figures = list(tuner.run(objective, stop))
            seconds += time.monotonic() - start
            if stop not in logged:
                row = {**_means(figures), "step": stop, "seconds": round(seconds, 1)}
                if stop in kept:
                    tuner.save_adapter(run.path / "checkpoints" / f"step-{stop}")
                    row |= glance(Asker(agent, role, quiz), pairs, tune.checkpoint_pairs)
                run.append([row], "curve")
            tuner.save(run.path / TRAINER_FILE)
            advance(len(figures))
    tuner.save_adapter(run.path)


def _means(figures: Sequence[Row]) -> Row:
    names = figures[0] if figures else ()
    return {name: round(float(np.mean([one[name] for one in figures])), 6) for name in names}
