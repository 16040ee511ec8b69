"""`relay train lora`: tune a VLM on beliefs, on actions, or on the team's return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, cast, get_args

import pandas as pd

from agents import NO_EDIT, Agent, VLMOptions
from agents.vlm.agent import VLMAgent
from agents.vlm.differentiable import fast_engine
from agents.vlm.tuned import CONFIG_FILE
from eval.rollout.episodes import play, play_baselines
from eval.routing.asking import Asker
from eval.routing.checkpoints import checkpoint_scores
from eval.routing.study import MIN_PAIRS
from eval.setup.episodes import episodes_of, pairs_of, stored_with_world, world_of
from eval.setup.folders import open_folder
from eval.setup.options import ADDED, DEMO_MODEL, RunOptions, WorldOptions
from eval.setup.teams import load_team
from eval.setup.twins import check_pairs
from relay_env import InputError
from relay_env.errors import require_choice, require_int
from relay_runs.files import user_path
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from relay_runs.work import produce
from train.lora import TRAINER_FILE, Tuner
from train.reward import reinforced
from train.seeing import SEEING_LAYERS, teach_seeing
from train.supervised import WIDER, Steady, Supervised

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
    steady: bool = field(default=False, metadata=ADDED)
    """For action: compare clips of one episode, and bring in the four cells by degrees."""
    seeing: int = field(default=0, metadata=ADDED)
    """Cheap first steps in which two layers are taught the belief itself. They then stay fixed."""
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
        require_int("seeing", self.seeing, 0)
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
    """The role that the model plays; by default the world's first."""
    tune: TuneOptions = field(default_factory=TuneOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = ONE_FRAME


def lora(options: Lora, load: Loader | None = None) -> Run:
    """`load` turns a name into a fresh agent."""
    require_choice("objective", options.objective, OBJECTIVES)
    config = stored_with_world(options)
    world_of(config).questions(role := config["role"])
    if options.tune.steady and options.objective != "action":
        raise InputError("--steady is for --objective action")
    if (options.vlm.control, options.vlm.readout) != ("decision", "score"):
        raise InputError("tuning needs --control decision and --readout score")
    if (user_path(options.agent) / CONFIG_FILE).exists():
        raise InputError(f"{options.agent} is an adapter; tune the model that it was made from")
    steps = STEPS[options.objective] if options.steps is None else options.steps
    config |= {"agent": {role: options.agent}, "steps": require_int("steps", steps, 1)}
    episodes = episodes_of(config, options.episodes)
    base = (
        {role: load(options.agent)}
        if load
        else load_team(config["agent"], options.vlm, options.run)
    )
    fast_engine(base[role])
    warnings = check_pairs(base[role], pairs_of(config, MIN_PAIRS, "validation"), role)
    with open_folder("train lora", options.run, config, base, warnings) as run:
        unit = {run.path / CONFIG_FILE: cast(VLMAgent, base.pop(role))}
        produce(run, "Tuning", unit, lambda agents: _tune(run, agents[0], options))
        del unit  # the saved adapter is what plays, and two models may not fit
        tuned, here = str(run.path), replace(options.run, out=run.path)
        team = {role: load(tuned)} if load else load_team({role: tuned}, options.vlm, here)
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing the tuned model")
        play_baselines(run, team, episodes, options.run.batch_size)
    return run


def _tune(run: Run, agent: VLMAgent, options: Lora) -> None:
    role, steps, tune = run.options["role"], run.options["steps"], options.tune
    quiz = world_of(run.options).questions(role)
    layouts = episodes_of(run.options, WIDER * tune.layouts, "fit")
    if options.objective == "reward":
        objective = reinforced(agent, layouts[: tune.layouts], role, tune.examples)
    else:
        action = options.objective == "action"
        kind = Steady if tune.steady else Supervised
        objective = kind(agent, layouts, role, quiz, tune.examples, action=action)
    pairs = pairs_of(run.options, 4 * tune.checkpoint_pairs, "validation")
    total = steps + tune.polish * (options.objective == "action")
    tuner = Tuner(agent, steps, tune.rank, tune.rate, options.run.seed, total - steps)
    if (run.path / TRAINER_FILE).exists():
        tuner.restore(run.path / TRAINER_FILE)
    elif tune.seeing:
        with progress("Teaching the first layers to see", tune.seeing) as advance:
            teach_seeing(agent, layouts, role, quiz, tune.seeing, options.run.seed, advance)
    if tune.seeing:
        for layer in agent.adapter.layers[:SEEING_LAYERS]:
            layer.requires_grad_(False)
    kept = {round(steps * k / tune.checkpoints) for k in range(tune.checkpoints + 1)} | {total}
    stops = sorted({*kept, *range(0, total, _SAVE_EVERY)})

    def points() -> Iterator[Row]:
        for stop in stops[stops.index(tuner.step) :]:
            means = pd.DataFrame(tuner.run(objective, stop)).mean().round(6)
            point: Row = {**{str(name): mean for name, mean in means.items()}, "step": stop}
            if stop in kept:
                tuner.save_adapter(run.path / "checkpoints" / f"step-{stop}")
                point |= checkpoint_scores(Asker(agent, role, quiz), pairs, tune.checkpoint_pairs)
            yield point
            tuner.save(run.path / TRAINER_FILE)

    run.log(f"Tuning on {options.objective}", points(), total)
    tuner.save_adapter(run.path)
