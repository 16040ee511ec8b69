"""Each command parses its options, calls one function, and prints."""

import errno
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tyro

from eval.commands import COMMANDS
from relay_cli import printing
from relay_cli.launching import Launch, parse_with_launch
from relay_env import InputError
from relay_runs.folder import Run
from relay_runs.shards import as_shard

T = TypeVar("T")


def execute(
    command: str, arguments: Sequence[str], launch: Launch | None = None, together: bool = False
) -> int:
    """A worker or a job gets its parent's `arguments`, and a `launch` in place of theirs."""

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
            from eval.reporting.rebuilding import Reporting, report

            printing.print_report(*report(parse(Reporting, tyro.conf.PositionalRequiredArgs)))
            return 0
        kind, study = COMMANDS[command].parts()
        options, asked = (
            (parse(kind), Launch()) if command == "play" else parse_with_launch(kind, parse)
        )
        if command == "card":
            from eval.card import preset

            # A preset gives the defaults, which the other flags then override.
            options, _ = parse_with_launch(kind, parse, preset(options.preset, options.agent))
        launch = launch or asked
        if launch.slurm.slurm:
            from relay_cli.slurm import submit

            submit(command, arguments, launch.workers, launch.slurm, options.run.out)
        elif launch.workers > 1:
            from relay_cli.workers import run_workers

            return run_workers(command, arguments, launch.workers)
        elif share := launch.share():
            with as_shard(*share, together=together) as shard:
                run = study(options)
                shard.merge()
                _publish(run, options.run.wandb)
        elif (run := study(options)) is not None:
            _publish(run, options.run.wandb)
        return 0
    except InputError as error:
        print(f"relay {command}: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        print(
            f"relay {command}: {error}. Finished work is saved; "
            + ("free some space, or move the run folder and name it with --out. Then " * full)
            + "the same command resumes it.",
            file=sys.stderr,
        )
        return 1


def _publish(run: Run, wandb: bool) -> None:
    from eval.reporting import publish

    printing.print_report(publish(run, wandb), run.path)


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
