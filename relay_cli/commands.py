"""Each command parses its options, calls one function, and prints."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tyro

from eval.commands import COMMANDS
from relay_cli import printing
from relay_env import InputError
from relay_runs.folder import Run

T = TypeVar("T")


def execute(command: str, arguments: Sequence[str]) -> int:
    def parse(options: Callable[..., T], *config: Any, **default: Any) -> T:
        config = (tyro.conf.OmitArgPrefixes, *config)
        return tyro.cli(
            options, args=_merged(arguments), prog=f"relay {command}", config=config, **default
        )

    try:
        if command == "check":
            from eval.check import Check, check

            findings = check(parse(Check))
            printing.print_findings(findings)
            return 0 if all(finding.passed for finding in findings) else 1
        if command == "report":
            from eval.reporting import Reporting, report

            printing.print_report(*report(parse(Reporting, tyro.conf.PositionalRequiredArgs)))
            return 0
        kind, study = COMMANDS[command].parts()
        options = parse(kind)
        if command == "card":
            from eval.card import preset

            # A preset gives the defaults, which the other flags then override.
            options = parse(kind, default=preset(options.preset, options.agent))
        run = study(options)
        return 0 if run is None else _publish(run, options.run.wandb)
    except InputError as error:
        print(f"relay {command}: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(
            f"relay {command}: {error}. Finished work is saved; the same command resumes it.",
            file=sys.stderr,
        )
        return 1


def _publish(run: Run, wandb: bool) -> int:
    from eval.reporting import publish

    printing.print_report(publish(run, wandb), run.path)
    return 0


def _merged(arguments: Sequence[str]) -> list[str]:
    """`--agent A --agent B` means `--agent A B`; the parser would silently keep only B."""
    rest: list[str] = []
    agents: list[str] = []
    current = rest
    for argument in arguments:
        if argument == "--agent" or argument.startswith("--agent="):
            current = agents
            agents += argument.split("=", 1)[1:]
            continue
        if argument.startswith("-"):
            current = rest
        current.append(argument)
    given = any(argument.split("=")[0] == "--agent" for argument in arguments)
    if given and not agents:
        raise InputError("--agent needs a name")
    return [*rest, "--agent", *agents] if given else rest
