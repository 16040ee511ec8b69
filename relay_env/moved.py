"""Where the modules and names of earlier releases are now. Their old import paths keep working."""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_SHARED_WITH_TEXT_MODELS = (
    "adapter agent blocks devices differentiable engine identity loading merging options packing "
    "precision prefixes prompts reference replies store taps tuned"
)
MOVED = {
    **{f"agents.vlm.{name}": f"agents.lm.{name}" for name in _SHARED_WITH_TEXT_MODELS.split()},
    "agents.vlm.agent:VLMAgent": "agents.lm.agent:LanguageAgent",
    "eval.card.formats:signature": "eval.card.grid:signature",
    "eval.card.summary": "eval.card.analysis",
    "eval.commands:build_report": "eval.reporting.publishing:build_report",
    "eval.comparing": "eval.reporting.comparison",
    "eval.demo": "eval.steering.demo",
    "eval.dose": "eval.steering.dose",
    "eval.episode_report": "eval.rollout.report",
    "eval.episode_summary": "eval.analysis.episodes",
    "eval.figures": "eval.reporting.figures",
    "eval.options": "eval.setup.options",
    "eval.options:episodes_of": "eval.setup.episodes:episodes_of",
    "eval.options:flat": "eval.setup.options:stored",
    "eval.options:started": "eval.setup.folders:started",
    "eval.play": "eval.rollout.keyboard",
    "eval.playing": "eval.rollout.episodes",
    "eval.probe_report": "eval.probing.report",
    "eval.probing": "eval.probing.study",
    "eval.replay": "eval.reporting.replay",
    "eval.replay:Moment": "eval.reporting.replay:Step",
    "eval.replay:moments": "eval.reporting.replay:replayed",
    "eval.reporting:Reporting": "eval.reporting.rebuilding:Reporting",
    "eval.reporting:report": "eval.reporting.rebuilding:report",
    "eval.rollout": "eval.rollout.study",
    "eval.routing.glance:glance": "eval.routing.checkpoints:checkpoint_scores",
    "eval.routing.layers:Place": "eval.routing.layers:LayerSwap",
    "eval.routing.layers:places": "eval.routing.layers:layer_swaps",
    "eval.routing.trial": "eval.routing.patching",
    "eval.routing.trial:Trial": "eval.routing.patching:Patcher",
    "eval.routing.verdict": "eval.routing.analysis",
    "eval.run_options": "eval.setup.options",
    "eval.run_options:started": "eval.setup.folders:started",
    "eval.signalling.pairings:Seated": "eval.signalling.pairings:Restricted",
    "eval.signalling.report:conditions_of": "eval.signalling.report:_rewards_found",
    "eval.signalling.scores": "eval.signalling.analysis",
    "eval.statistics": "eval.analysis.statistics",
    "eval.steering": "eval.steering.study",
    "eval.steering_report:probing_report": "eval.probing.report:probe_report",
    "eval.steering_report": "eval.steering.report",
    "eval.surgery.operating:Patient": "eval.surgery.editing:Editor",
    "eval.surgery.subjects": "eval.surgery.models",
    "eval.surgery.summary": "eval.surgery.analysis",
    "eval.surgery.trials": "eval.surgery.experiments",
    "eval.surgery.trials:Cut": "eval.surgery.experiments:EditPlan",
    "eval.surgery.trials:Trial": "eval.surgery.experiments:Experiment",
    "eval.surgery.trials:trials_of": "eval.surgery.experiments:experiments_of",
    "eval.team": "eval.setup.teams",
    "eval.training.lora:TuneOptions": "eval.training.options:TuneOptions",
    "eval.viewing": "eval.reporting.viewer",
    "relay_env.face": "relay_env.base",
    "relay_env.face:Face": "relay_env.base:BaseWorld",
    "relay_env.recall.pairs:pair": "relay_env.recall.spec:SPEC.pair",
    "relay_env.recall.pairs:quiz": "relay_env.recall.spec:SPEC.quiz",
    "train.shaping:potential": "relay_env.chain.coaching:potential",
}
"""A name that is not listed is looked for in its module's new place."""
_EPISODES = {f"relay_env.{w}.episodes": w for w in ("chain", "recall", "signalling", "tmaze")}
_MODULES = {old.partition(":")[0] for old in (*MOVED, *_EPISODES)}


def _look_up(module: str, name: str) -> Any:
    if new := MOVED.get(f"{module}:{name}"):
        return resolve_name(new)
    if module in _EPISODES and name == "episodes":
        return partial(resolve_name("relay_env.worlds:episodes"), world=_EPISODES[module])
    if module in MOVED and not name.startswith("__"):
        return getattr(import_module(MOVED[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Forwarding(SourceFileLoader):
    """Runs the module if it still exists, and sends requests for its lost names onward."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)

    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = cls(name, spec.origin or "")
        return spec


sys.meta_path.insert(0, _Forwarding)
