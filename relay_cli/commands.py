"""Each command parses its options, calls one function, and prints."""

import errno
import sys
from collections.abc import Sequence
from typing import Any

from eval.commands import COMMANDS, meant
from eval.core.parsing import from_arguments
from relay_cli import printing
from relay_cli.launching import Launch, parse_with_launch
from relay_env import InputError
from relay_runs import tracking
from relay_runs.folder import Run
from relay_runs.nesting import group_of
from relay_runs.progress import say
from relay_runs.provenance import command_line
from relay_runs.shards import as_shard


def execute(
    command: str, arguments: Sequence[str], launch: Launch | None = None, together: bool = False
) -> int:
    """A worker or a job gets its parent's `arguments`, and a `launch` in place of theirs."""
    running = command_line.set(["relay", *command.split(), *arguments])
    try:
        with tracking.kept_open():
            return _execute(meant(command, arguments), arguments, launch, together)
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
    finally:
        command_line.reset(running)


def _execute(command: str, arguments: Sequence[str], launch: Launch | None, together: bool) -> int:
    def parse(options: type) -> Any:
        return from_arguments(options, arguments, f"relay {command}")

    kind, function = COMMANDS[command].kind, COMMANDS[command].start
    if command == "check":
        printing.print_findings(findings := function(parse(kind)))
        return 0 if all(finding.passed for finding in findings) else 1
    if command == "report":
        printing.print_report(*function(parse(kind)))
        return 0
    splits = COMMANDS[command].splits
    options, asked = parse_with_launch(kind, parse) if splits else (parse(kind), Launch())
    launch = launch or asked
    if tracking.in_sweep() and not options.run.wandb:
        say("Warning: without --wandb, the wandb sweep learns nothing of this run.")
    if launch.slurm.slurm:
        from relay_cli.slurm import submit

        submit(command, arguments, launch.workers, launch.slurm, options.run.out)
    elif launch.workers > 1:
        from relay_cli.workers import run_workers

        return run_workers(command, arguments, launch.workers)
    elif share := launch.share():
        with as_shard(*share, together=together) as shard:
            run = function(options)
            shard.merge()
            _publish(run, options.run.wandb)
    elif (run := function(options)) is not None:
        _publish(run, options.run.wandb)
    return 0


def _publish(run: Run, wandb: bool) -> None:
    from eval.report.publishing import publish, send

    printing.print_report(report := publish(run), run.path)
    if wandb:
        send(run, report, group_of(run))
