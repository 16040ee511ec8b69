"""Commands that start other commands. Each step is a run folder inside the study's own.

A step is known by what its own command reads, so a study needs no list of its steps' inputs: to
see whether a finished step still holds, its command is taken as far as its folder.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agents.chat.cache import TABLE as REPLIES
from agents.chat.cache import tokens_in, usage_of
from eval.commands import COMMANDS
from eval.core.artifacts import with_artifacts
from eval.core.folders import only_checking
from eval.core.options import FREE, by_name
from eval.core.parsing import from_values, option_types
from eval.report.publishing import publish
from relay_env import InputError
from relay_env.stories.files import CLEAN_FILE
from relay_runs import tracking
from relay_runs.folder import Row, Run, begin_as
from relay_runs.identity import OtherRunError
from relay_runs.ledger import Key
from relay_runs.nesting import is_finished, nested_runs, run_at
from relay_runs.work import fill


@dataclass(frozen=True)
class Step:
    """One run inside a study.

    Attributes:
        command: A command of the registry, such as `train lora`.
        folder: The run's folder, inside the study's.
        values: The command's options by name. One that it lacks is passed over.
    """

    command: str
    folder: str
    values: Mapping[str, Any]


def passed_on(options: Any) -> dict[str, Any]:
    """The seed, the batch size and the model's options of a study, for the values of its steps."""
    return by_name(options.run) | by_name(options.vlm)


def start(run: Run, step: Step, **arguments: Any) -> Run:
    """Do one step of `run`, or resume it. All shards take part.

    Args:
        run: The study.
        step: What to do.
        **arguments: For the command's function, such as an `agent` that is already loaded.
    """
    with _options_of(run, step, {}) as options:
        made: Run = COMMANDS[step.command].start(options, **arguments)
    return made


def run_each(
    run: Run,
    description: str,
    steps: Sequence[Step],
    rows_of: Callable[[Step, Run], Iterable[Row]],
    *,
    key: Sequence[str],
    keys_of: Callable[[Step], Iterable[Key]],
    token_budget: int | None = None,
) -> None:
    """Do each step that is not finished, and write its report. A shard takes whole steps.

    Open the study's folder with `require_unchanged` as its check. In a rerun, each step repeats
    the first run's.

    Args:
        run: The study.
        description: For the progress bar.
        steps: What to do.
        rows_of: The study's own rows for a step, from the run that it made.
        key: The fields that name such a row.
        keys_of: Their values in the rows of one step.
        token_budget: For the chat requests of all the steps together.
    """
    versions = {name: version for inner in nested_runs(run) for name, version in _pins(inner)}

    def do(batch: Sequence[Step]) -> Iterable[Row]:
        [step] = batch
        values, folder = dict(step.values), run.path / step.folder
        if token_budget is not None:
            others = (inner for inner in nested_runs(run) if not inner.path.is_relative_to(folder))
            spent = sum(tokens_in(usage_of(inner.rows(REPLIES))) for inner in others)
            values["token_budget"] = max(0, token_budget - spent)
        if first := _repeated(run, step):
            begin_as(first, folder)
        with (
            tracking.kept_open(),
            _options_of(run, replace(step, values=values), versions) as options,
        ):
            publish(made := COMMANDS[step.command].start(options), wandb=tracking.is_following())
        versions.update(_pins(made))
        return rows_of(step, made)

    def unfinished(step: Step) -> bool:
        return not is_finished(run.path / step.folder)

    fill(run, description, steps, do, key=key, keys_of=keys_of, again=unfinished)
    # A file may have been edited between two steps.
    _check(run, [step for kinds in _kinds(run, steps) if len(kinds) > 1 for step in kinds])


def require_unchanged(run: Run, steps: Sequence[Step]) -> None:
    """Refuse the study if a begun step would now read other files, weights or modules."""
    _check(run, [step for kinds in _kinds(run, steps) for step in kinds])


def _kinds(run: Run, steps: Sequence[Step]) -> list[list[Step]]:
    """A number names no input, so begun steps that differ only in numbers need one check. For each
    set of names, this gives one step for each way in which they were found."""

    def without_numbers(values: Mapping[str, Any]) -> str:
        rest = {
            name: value
            for name, value in values.items()
            if not str(value).replace(".", "").isdecimal()
        }
        return json.dumps(rest, default=str)

    kinds: dict[str, dict[str, Step]] = defaultdict(dict)
    for step in steps:
        if begun := run_at(run.path / step.folder):
            known = [without_numbers(begun.options), begun.config["agents"], begun.config["inputs"]]
            if not begun.config["agents"] and nested_runs(begun):
                known.append(step.folder)  # only its own steps know what it read
            kinds[without_numbers(step.values)].setdefault(json.dumps(known), step)
    return [list(by_identity.values()) for by_identity in kinds.values()]


def _check(run: Run, steps: Iterable[Step]) -> None:
    for step in steps:
        with only_checking():
            start(run, step)


@contextmanager
def _options_of(run: Run, step: Step, versions: Mapping[str, str]) -> Iterator[Any]:
    """The step's options. A refusal inside the block names the step."""
    values = step.values
    if first := _repeated(run, step):
        values = values_of(first) | {name: values[name] for name in FREE & values.keys()}
    values = {**values, "out": run.path / step.folder, "wandb": False}  # it follows the study's
    try:
        yield with_artifacts(from_values(COMMANDS[step.command].kind, values), versions)
    except InputError as error:
        kind = OtherRunError if isinstance(error, OtherRunError) else InputError
        raise kind(f"in {step.folder}: {error}") from None


def _repeated(run: Run, step: Step) -> Run | None:
    """In a rerun, the step that this one repeats. A study that has agents is known by those."""
    first = None if run.config["agents"] else run.config.get("rerun_of")
    return run_at(Path(first, step.folder)) if first else None


def _pins(run: Run) -> Iterable[tuple[str, str]]:
    return dict(run.config.get("artifacts", {})).items()


def values_of(run: Run) -> dict[str, Any]:
    """The options that repeat a run. Its folder has a copy of any file that one of them named."""
    command, values = run.config["command"], run.options
    if option_types(COMMANDS[command].kind).get("agent") is str and type(values["agent"]) is dict:
        [values["agent"]] = values["agent"].values()
    if values.get("probes"):
        values["probes"] = run.path
    if values.get("writes"):
        values["writes"] = str(run.path)
    if command == "run" or values.get("file"):
        values["file"] = run.path if command == "run" else run.path / CLEAN_FILE
    return values
