"""Running a command in this process: alone, or as one shard of several."""

import errno
import sys
from collections.abc import Callable, Sequence
from typing import Any

from eval.commands import COMMANDS
from relay_cli import printing
from relay_cli.launching import Launch, parse_with_launch
from relay_env import InputError
from relay_runs import tracking
from relay_runs.folder import Run
from relay_runs.nesting import group_of
from relay_runs.provenance import command_line
from relay_runs.shards import as_shard


def status_of(command: str, arguments: Sequence[str], work: Callable[[], int]) -> int:
    """Do the `work` of a command line. Bad input and a failed read or write become a message."""
    running = command_line.set(["relay", *command.split(), *arguments])
    try:
        with tracking.kept_open():
            return work()
    except InputError as error:
        print(f"relay {command}: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        remedy = "the same command resumes it."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = (
                f"free some space, or move the run folder and name it with --out. Then {remedy}"
            )
        print(f"relay {command}: {error}. Finished work is saved; {remedy}", file=sys.stderr)
        return 1
    finally:
        command_line.reset(running)


def run_here(command: str, options: Any, launch: Launch, together: bool = False) -> int:
    """Run a study, and publish it if it ends here. `together` is as for `as_shard`."""
    if share := launch.share():
        with as_shard(*share, together=together) as shard:
            run = COMMANDS[command].start(options)
            shard.merge()
            _publish(run, options.run.wandb)
    elif (run := COMMANDS[command].start(options)) is not None:
        _publish(run, options.run.wandb)
    return 0


def run_shard(command: str, arguments: Sequence[str], shard: str, together: bool = False) -> int:
    """The work of a worker or a job: its parent's `arguments`, as the shard `I/N`."""

    def work() -> int:
        options, _ = parse_with_launch(command, arguments)
        return run_here(command, options, Launch(shard=shard), together)

    return status_of(command, arguments, work)


def _publish(run: Run, wandb: bool) -> None:
    from eval.report.publishing import publish, send

    printing.print_report(report := publish(run), run.path)
    if wandb:
        send(run, report, group_of(run))
