"""Writes the pages that come from the code: `make docs`."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, get_args, get_origin, get_type_hints

import nbformat
import tyro

from eval.commands import COMMANDS
from eval.report.glossary import topics
from relay_cli.launching import Launch
from relay_runs.bounds import limits_of

HERE = Path(__file__).parent
NOTICE = "`make docs` writes this page from the code."
PACKAGES = ("relay_env", "agents", "probes", "interventions", "relay_runs", "eval.study")
PACKAGES += ("eval.card", "eval.reporting")
OTHERS = ("agents.network.NetworkAgent", "agents.sb3.from_sb3", "agents.noise.noise_floor")
OTHERS += ("agents.scaffolds.Scaffolded", "agents.scaffolds.Writer", "agents.scaffolds.Reply")
OTHERS += ("eval.core.cases.twins_of", "eval.core.asking.Ask", "eval.core.asking.ask_each")
OTHERS += ("eval.core.conditions.random_control", "eval.core.conditions.random_controls")
OTHERS += ("eval.core.contrasts.contrast", "eval.report.page.Page")
OTHERS += ("interventions.route.survey", "interventions.route.tuned_write")
OTHERS += ("relay_env.pairs.Quiz", "relay_env.pairs.pair_at")


def prose(thing: Any) -> str:
    """A docstring, with its sections of arguments as lists."""
    text = inspect.getdoc(thing) or ""
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^ {4}(\**\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)


def call(name: str, thing: Any) -> str:
    """How it is called, without the types."""
    words = []
    for parameter in inspect.signature(thing).parameters.values():
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = parameter.default if plain or parameter.default is parameter.empty else ...
        words += [parameter.replace(annotation=parameter.empty, default=default)]
    signature = str(inspect.Signature([word for word in words if word.name != "self"]))
    return name + signature.replace("Ellipsis", "...")


def entry(path: str) -> Iterator[str]:
    thing, name = resolve_name(path), path.rpartition(".")[2]
    if not (inspect.isfunction(thing) or inspect.isclass(thing)):
        return
    yield f"### {path}"
    if not getattr(thing, "_is_protocol", False) and name != "InputError":
        yield (
            "```text\n" + textwrap.fill(call(name, thing), 100, subsequent_indent="    ") + "\n```"
        )
    yield prose(thing)
    for method in vars(thing) if inspect.isclass(thing) else ():
        own = getattr(thing, method)
        if (
            method[0] != "_"
            and callable(own)
            and inspect.isroutine(own)
            and (own.__doc__ or "").strip()
        ):
            yield f"**`{call(method, own)}`** {prose(own)}"


def api() -> Iterator[str]:
    yield f"# API reference\n\nThese names keep working in later releases. {NOTICE}"
    for package in PACKAGES:
        yield f"## {package}\n\n{prose(module := import_module(package))}"
        for name in module.__all__:
            yield from entry(f"{package}.{name}")
    yield "## In other modules"
    for path in OTHERS:
        yield from entry(path)


def meanings(kind: type) -> dict[str, str]:
    """The string that follows each field of a dataclass, or of one that it extends."""
    return {
        field.target.id: after.value.value
        for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__))
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def flags(kind: Any, usual: Any = None) -> Iterator[str]:
    hints, extras = get_type_hints(kind), get_type_hints(kind, include_extras=True)
    for option in dataclasses.fields(kind):
        if tyro.conf.Suppress in get_args(extras[option.name]):  # it is no flag
            continue
        made = option.default_factory
        default = option.default if made is dataclasses.MISSING else made()
        default = getattr(usual, option.name, default)
        if dataclasses.is_dataclass(default):
            yield from flags(type(default), default)
            continue
        hint, name = hints[option.name], option.name.replace("_", "-")
        bounds, *_ = limits_of(kind).get(option.name, [None])
        flag = name.upper() if extras[option.name] != hint and not bounds else f"--{name}"
        meaning = " ".join(meanings(kind).get(option.name, "").split())
        if get_origin(hint) is Literal:
            meaning += f" One of: {', '.join(get_args(hint))}."
        if bounds:
            meaning += f" {str(bounds).capitalize()}."
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else str(default)
        if default is None or isinstance(default, bool) or option.name == "batch_size":
            shown = ""
        if default is True:
            shown = f"on; `--no-{name}` turns it off"
        yield f"| `{flag}` | {'needed' if default is dataclasses.MISSING else shown} | {meaning} |"


def commands() -> Iterator[str]:
    """Flags that read the same in many commands are listed once, at the end."""
    header = "| flag | default | meaning |\n|---|---|---|\n"
    kinds = {name: command.kind for name, command in COMMANDS.items()}
    lines = {name: list(flags(kind)) for name, kind in kinds.items()}
    every = [line for own in lines.values() for line in own]
    shared = [line for line in dict.fromkeys(every) if every.count(line) > 4]
    yield f"# Command reference\n\n{NOTICE}"
    for name, own in lines.items():
        yield f"## relay {name}\n\n{prose(kinds[name])}"
        yield header + "\n".join(line for line in own if line not in shared)
        if also := [line.split(" | ")[0][2:] for line in own if line in shared]:
            launch = ", and [the flags for workers](#flags-for-workers)" * COMMANDS[name].splits
            yield f"It also takes the [shared flags](#shared-flags) {', '.join(also)}{launch}."
    yield "## Shared flags\n\n" + header + "\n".join(shared)
    yield "## Flags for workers\n\n" + header + "\n".join(flags(Launch))


def glossary() -> Iterator[str]:
    yield f"# Glossary\n\nReports explain their terms in the same words. {NOTICE}"
    for topic, terms in topics().items():
        lines = (f"| {term} | {meaning} |" for term, meaning in terms.items())
        yield f"## {topic}\n\n| term | meaning |\n|---|---|\n" + "\n".join(lines)


def notebook() -> str:
    parts = re.split(r"```python\n(.*?)```", (HERE / "tutorial.md").read_text("utf-8"), flags=re.S)
    kinds = nbformat.v4.new_markdown_cell, nbformat.v4.new_code_cell
    cells = [kinds[k % 2](part.strip(), id=f"cell-{k}") for k, part in enumerate(parts)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}))


def pages() -> dict[str, str]:
    made = {"api.md": api(), "commands.md": commands(), "glossary.md": glossary()}
    found = {name: "\n\n".join(filter(None, parts)) for name, parts in made.items()}
    return {name: text + "\n" for name, text in {**found, "tutorial.ipynb": notebook()}.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (HERE / name).write_text(text, "utf-8")
