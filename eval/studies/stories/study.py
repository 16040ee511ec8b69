"""`relay stories`: the audit and the answers; and on pairs, the probes and the patches."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agents import Request, VLMOptions
from agents.protocol import abilities_of, watched
from eval.chaining import Step, require_unchanged, run_each
from eval.core.folders import kept, open_folder
from eval.core.methods.options import GeneratorOptions
from eval.core.options import by_name, refuse_changed, stored
from eval.core.stories import ask_items
from eval.core.teams import load_team
from eval.core.unused import warn_unused
from eval.core.wording import check_wording
from eval.studies.stories import routing
from eval.studies.stories.audit import audit
from eval.studies.stories.folder import AUDIT_FILE, members
from eval.studies.stories.options import (
    GENERATED_PAIRS,
    PatchOptions,
    RouterOptions,
    Stories,
)
from eval.studies.stories.question_audit import audit_questions
from eval.studies.stories.slots import slot_and_router
from interventions.interchange import locations
from interventions.learning import require_gradients
from relay_env import InputError
from relay_env.errors import require_int
from relay_env.stories import Story, generated, trials_of
from relay_env.stories.files import CLEAN_FILE, clean_files, read_stories
from relay_env.stories.story import ROLE
from relay_runs.files import is_there, user_path, write_bytes
from relay_runs.folder import Run

_BASELINES = ("oracle", "always-no", "always-yes")  # they read nothing, and can answer a question


def stories(options: Stories) -> Run:
    """Audit a file's items or generated pairs, and put them to each agent under each scaffold."""
    if options.scaffolds and _scaffold_of(options.vlm) != "none":
        raise InputError("--scaffolds sets --reasoning and --memory notes itself; leave them out")
    if not options.slots.router:
        refuse_changed(options.slots, RouterOptions(), "is for --router")
    items = _items(options)
    if options.rotations and isinstance(items[0], Story):
        raise InputError("--rotations is for unpaired questions; a pair is asked in both orders")
    one = len(options.agent) == 1 and len(options.scaffolds) <= 1
    return (_study_one if one else _study_each)(options, items)


def _items(options: Stories) -> list[Any]:
    if not options.file:
        if options.format != "columns":
            raise InputError(f"--format {options.format} needs a file")
        if options.split:
            raise InputError("--split needs a file")
        count = options.pairs or GENERATED_PAIRS
        return generated(count, "test", options.run.seed, **vars(options.generator))
    refuse_changed(options.generator, GeneratorOptions(), "is for generated stories")
    refuse_changed(options.slots, RouterOptions(), "is for generated stories")
    items = read_stories(user_path(options.file), options.format, options.split)
    return [*items[: require_int("pairs", options.pairs or len(items), 1, len(items))]]


@contextmanager
def _audited_run(
    options: Stories, items: list[Any], sizes: Mapping[str, int], **opening: Any
) -> Iterator[Run]:
    """A file counts by its items, and not by its name or the way in which it was saved."""
    files = clean_files(items) if options.file else {}
    digest = hashlib.sha256(files[CLEAN_FILE]).hexdigest()[:16] if files else None
    config = stored(options) | {"pairs": len(items), "file": digest, **sizes}
    del config["format"], config["split"]
    with open_folder("stories", options.run, config, **opening) as run:
        for name, data in files.items():
            if not is_there(run.path / name):
                write_bytes(run.path / name, data)
        auditor: Any = audit if isinstance(items[0], Story) else audit_questions
        kept(run, "Auditing the stories", AUDIT_FILE, lambda: auditor(items))
        yield run


def _study_each(options: Stories, items: list[Any]) -> Run:
    """Each agent and scaffold is a run of its own, on the study's copy of the stories."""
    keys = [trial.key for item in items for trial in trials_of(item, options.rotations)]

    def steps(run: Run) -> list[Step]:
        file = run.path / CLEAN_FILE if options.file else None
        values = by_name(options) | {"file": file, "format": "columns", "split": None}
        return [
            Step("stories", folder, values | {"agent": agent, "scaffolds": scaffold})
            for folder, (agent, scaffold) in members(options.agent, options.scaffolds).items()
        ]

    def keys_of(step: Step) -> list[tuple[Any, ...]]:
        about = step.values["agent"], step.values["scaffolds"] or _scaffold_of(options.vlm)
        return [(*about, *key.values()) for key in keys]

    def check(begun: Run) -> None:
        require_unchanged(begun, steps(begun))

    with _audited_run(options, items, {}, team={}, check=check) as run:
        run_each(
            run,
            "Studying each agent",
            steps(run),
            lambda _, made: made.rows(),
            key=("agent", "condition", *keys[0]),
            keys_of=keys_of,
            token_budget=options.vlm.token_budget,
        )
    return run


def _scaffold_of(vlm: VLMOptions) -> str:
    used = ("notes" if vlm.memory == "notes" else "none", vlm.reasoning)
    return " and ".join(name for name in used if name != "none") or "none"


def _model_options(options: Stories, pairs: list[Story]) -> VLMOptions:
    changed: dict[str, Any] = {}
    for scaffold in options.scaffolds:
        changed = {"memory": scaffold} if scaffold == "notes" else {"reasoning": scaffold}
    if not options.vlm.obs and any(story.images for story in pairs):
        changed["obs"] = "both"
    vlm = replace(options.vlm, **changed)
    for story in pairs:
        shown = story.images if vlm.obs == "pixels" and story.images else story.endings
        if vlm.obs in ("text", "pixels") and shown["seen"] == shown["unseen"]:
            raise InputError(f"with --obs {vlm.obs} the twins of {story.name} are alike; use both")
    return vlm


def _check(agent: Any, options: Stories, items: list[Any], scaffold: str) -> None:
    """Refuse now what would fail late, such as a longest item that does not fit the context."""
    if hasattr(agent, "abilities") and not abilities_of(agent).text:
        [name] = options.agent
        raise InputError(f"{name} reads no text; use a language model, or declare `text=True`")
    if options.slots.router and scaffold == "none":
        require_gradients(agent)
        locations(agent, None, options.slots.router_layers, ["vision"])
    if not hasattr(agent, "prompt") or scaffold != "none":
        return
    longest = max(items, key=lambda item: len(repr(vars(item) | {"images": 0, "reasoning": 0})))
    try:
        for trial in trials_of(longest, rotations=1):
            agent.prompt(Request(watched(agent, ROLE, trial.clip()), trial.question))
    except InputError as error:
        raise InputError(f"{longest.name}: {error}") from None


def _study_one(options: Stories, items: list[Any]) -> Run:
    [name], size = options.agent, options.run.batch_size
    pairs = [item for item in items if isinstance(item, Story)]
    vlm = _model_options(options, pairs)
    questions = [story.question(kind) for story in pairs for kind in story.queries]
    warnings = check_wording(vlm.prompts, questions or (item.question() for item in items))
    team, scaffold = load_team({ROLE: name}, vlm, options.run), _scaffold_of(vlm)
    swapped = options.slots.router_stories if options.slots.router and scaffold == "none" else 0
    if pairs or name not in _BASELINES:
        _check(team[ROLE], options, items, scaffold)
    _, tested = parts = routing.planned(options, team[ROLE], scaffold != "none", pairs)
    if pairs and options.patch.routing_pairs and not tested:
        warnings.append(routing.NO_VERDICT)
    sizes = {"tested_pairs": len(tested), "swapped_stories": swapped}
    with _audited_run(options, items, sizes, team=team, warnings=warnings) as run:
        warn_unused(run, vlm, VLMOptions(), "temperature frames control", "on stories")
        if not pairs:
            unused = "probe_pairs random kind top"
            warn_unused(run, options.patch, PatchOptions(), unused, "on unpaired questions")
        about = {"agent": name, "condition": scaffold}
        ask_items(run, team[ROLE], items, about, size, options.rotations)
        if tested:
            routing.routing_test(run, team[ROLE], parts, options.patch, size)
        if swapped:
            slot_and_router(run, team[ROLE], size)
    return run
