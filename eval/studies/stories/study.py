"""`relay stories`: the audit, the answers, the probes and the patches, on paired stories."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from agents import Agent, Request, VLMOptions
from agents.protocol import abilities_of, watched
from eval.core.chain import Step, require_unchanged, run_each
from eval.core.folders import kept, open_folder
from eval.core.methods.options import MIN_PAIRS
from eval.core.options import by_name, refuse_changed, stored
from eval.core.teams import load_team
from eval.core.unused import warn_unused
from eval.core.wording import check_wording
from eval.studies.stories import answers, routing
from eval.studies.stories.audit import audit
from eval.studies.stories.folder import AUDIT_FILE, members
from eval.studies.stories.options import GENERATED_PAIRS, GeneratorOptions, RouterOptions, Stories
from eval.studies.stories.slots import slot_and_router
from interventions.interchange import locations
from interventions.learning import require_gradients
from interventions.recording import sites_of
from relay_env import InputError
from relay_env.errors import require_int
from relay_env.stories import TWINS, Story, generated
from relay_env.stories.files import CLEAN_FILE, clean_files, read_stories
from relay_env.stories.story import ROLE
from relay_runs.files import is_there, user_path, write_bytes
from relay_runs.folder import Run


@dataclass(frozen=True)
class _Material:
    """The stories that are `asked`, and those for the probes and for the patches. `files` are the
    clean copy of a user's own."""

    asked: Sequence[Story]
    recorded: Sequence[Story]
    tested: Sequence[Story]
    files: Mapping[str, bytes]


def stories(options: Stories) -> Run:
    if options.scaffolds and _scaffold_of(options.vlm) != "none":
        raise InputError("--scaffolds sets --reasoning and --memory notes itself; leave them out")
    if not options.slots.router:
        refuse_changed(options.slots, RouterOptions(), "is for --router")
    material = _from_file(options) if options.file else _from_generator(options)
    if len(options.agent) == 1 and len(options.scaffolds) <= 1:
        return _study_one(options, material)
    return _study_each(options, material)


def _from_generator(options: Stories) -> _Material:
    if options.format != "columns":
        raise InputError(f"--format {options.format} needs a file")

    def drawn(count: int, split: str) -> list[Story]:
        return generated(count, split, options.run.seed, **vars(options.generator)) if count else []

    asked, patch = drawn(options.pairs or GENERATED_PAIRS, "test"), options.patch
    return _Material(asked, drawn(patch.probe_pairs, "fit"), asked[: patch.routing_pairs], {})


def _from_file(options: Stories) -> _Material:
    refuse_changed(options.generator, GeneratorOptions(), "is for generated stories")
    refuse_changed(options.slots, RouterOptions(), "is for generated stories")
    asked = read_stories(user_path(options.file or ""), options.format)
    asked = asked[: require_int("pairs", options.pairs or len(asked), 1, len(asked))]
    recorded, tested = routing.divided(asked, options.patch, options.run.seed)
    return _Material(asked, recorded, tested, clean_files(asked))


def _config(options: Stories, material: _Material) -> dict[str, Any]:
    """A file counts by its stories, and not by its name or the way in which it was saved."""
    clean = material.files.get(CLEAN_FILE)
    config = stored(options) | {"pairs": len(material.asked)}
    del config["format"]
    return config | {"file": clean and hashlib.sha256(clean).hexdigest()[:16]}


def _begin(run: Run, material: _Material) -> None:
    for name, data in material.files.items():
        if not is_there(run.path / name):
            write_bytes(run.path / name, data)
    kept(run, "Auditing the stories", AUDIT_FILE, lambda: audit(material.asked))


def _study_each(options: Stories, material: _Material) -> Run:
    """Each agent and scaffold is a run of its own, on the study's copy of the stories."""
    inner = members(options.agent, options.scaffolds)

    def steps(run: Run) -> list[Step]:
        file = run.path / CLEAN_FILE if options.file else None
        values = by_name(options) | {"file": file, "format": "columns"}
        return [
            Step("stories", folder, values | {"agent": agent, "scaffolds": scaffold})
            for folder, (agent, scaffold) in inner.items()
        ]

    def keys_of(step: Step) -> list[tuple[Any, ...]]:
        about = step.values["agent"], step.values["scaffolds"] or _scaffold_of(options.vlm)
        return [(*about, *key) for story in material.asked for key in answers.keys_of(story)]

    def check(begun: Run) -> None:
        require_unchanged(begun, steps(begun))

    with open_folder("stories", options.run, _config(options, material), {}, check=check) as run:
        _begin(run, material)
        run_each(
            run,
            "Studying each agent",
            steps(run),
            lambda _, made: made.rows(),
            key=("agent", "condition", *answers.KEY),
            keys_of=keys_of,
            token_budget=options.vlm.token_budget,
        )
    return run


def _scaffold_of(vlm: VLMOptions) -> str:
    used = ["notes"] * (vlm.memory == "notes") + [vlm.reasoning] * (vlm.reasoning != "none")
    return " and ".join(used) or "none"


def _model_options(options: Stories, asked: Sequence[Story]) -> VLMOptions:
    changed: dict[str, Any] = {}
    for scaffold in options.scaffolds:
        changed = {"memory": scaffold} if scaffold == "notes" else {"reasoning": scaffold}
    if not options.vlm.obs and any(story.images for story in asked):
        changed["obs"] = "both"
    vlm = replace(options.vlm, **changed)
    for story in asked:
        shown = story.images if vlm.obs == "pixels" and story.images else story.endings
        if vlm.obs in ("text", "pixels") and shown["seen"] == shown["unseen"]:
            raise InputError(f"with --obs {vlm.obs} the twins of {story.name} are alike; use both")
    return vlm


def _can_be_patched(agent: Agent, scaffold: str) -> bool:
    """Under a scaffold the belief passes through written text, which a patch does not follow."""
    able = abilities_of(agent)
    return bool(agent.sites) and able.margins and able.gradients and scaffold == "none"


def _check(agent: Agent, options: Stories, scaffold: str) -> None:
    """Refuse now what would otherwise fail after all the answers are in."""
    [name] = options.agent
    if hasattr(agent, "abilities") and not abilities_of(agent).text:
        raise InputError(f"{name} reads no text; use a language model, or declare `text=True`")
    if _can_be_patched(agent, scaffold):
        sites = sites_of(agent, options.patch.kind)
        require_int("top", 1 if options.patch.top is None else options.patch.top, 1, len(sites))
    if options.slots.router and scaffold == "none":
        require_gradients(agent)
        locations(agent, None, options.slots.router_layers, ["vision"])


def _require_room(agent: Any, asked: Sequence[Story]) -> None:
    """A local model says whether a prompt fits its context. The longest story is tried."""
    story = max(asked, key=lambda own: len(repr([own.text, own.endings, own.queries])))
    try:
        for twin, kind in product(TWINS, story.queries):
            agent.prompt(Request(watched(agent, ROLE, story.views(twin)), story.question(kind)))
    except InputError as error:
        raise InputError(f"{story.name}: {error}") from None


def _study_one(options: Stories, material: _Material) -> Run:
    [name], size = options.agent, options.run.batch_size
    vlm = _model_options(options, material.asked)
    questions = (story.question(kind) for story in material.asked for kind in story.queries)
    warnings = check_wording(vlm.prompts, questions)
    team, scaffold = load_team({ROLE: name}, vlm, options.run), _scaffold_of(vlm)
    _check(team[ROLE], options, scaffold)
    if hasattr(team[ROLE], "prompt") and scaffold == "none":
        _require_room(team[ROLE], material.asked)
    patched = _can_be_patched(team[ROLE], scaffold)
    tested = material.tested if patched else material.asked[: options.patch.routing_pairs]
    if not (routing.enough(tested) and (routing.enough(material.recorded) or not patched)):
        warnings += [
            f"There is no routing verdict: it takes {MIN_PAIRS} families of stories, and for the "
            f"probes {MIN_PAIRS} others."
        ] * bool(options.patch.routing_pairs)
        tested = []
    swapped = options.slots.router_stories * (options.slots.router and scaffold == "none")
    config = _config(options, material) | {"tested_pairs": len(tested), "swapped_stories": swapped}
    with open_folder("stories", options.run, config, team, warnings) as run:
        warn_unused(run, vlm, VLMOptions(), "temperature frames control", "on stories")
        _begin(run, material)
        answers.ask(run, team[ROLE], material.asked, {"agent": name, "condition": scaffold}, size)
        if tested and patched:
            routing.patch(run, team[ROLE], material.recorded, tested, options.patch, size)
        elif tested:
            routing.ask_cells(run, team[ROLE], tested, size)
        if swapped:
            slot_and_router(run, team[ROLE], options.slots, options.generator.routes, size)
    return run
