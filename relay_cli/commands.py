"""From a command line to where it runs: here, in workers, or in SLURM jobs."""

from collections.abc import Sequence

from eval.commands import COMMANDS
from relay_cli import printing
from relay_cli.launching import parse_with_launch
from relay_cli.running import run_here, status_of
from relay_runs import tracking
from relay_runs.progress import say


def execute(command: str, arguments: Sequence[str]) -> int:
    """Run a command of the registry with these arguments. Returns the exit status."""
    return status_of(command, arguments, lambda: _execute(command, arguments))


def _execute(command: str, arguments: Sequence[str]) -> int:
    options, launch = parse_with_launch(command, arguments)
    if command == "check":
        printing.print_findings(findings := COMMANDS[command].start(options))
        return 0 if all(finding.passed for finding in findings) else 1
    if command == "report":
        printing.print_report(*COMMANDS[command].start(options))
        return 0
    if tracking.in_sweep() and not options.run.wandb:
        say("Warning: without --wandb, the wandb sweep learns nothing of this run.")
    if launch.slurm.slurm:
        from relay_cli.slurm import submit

        submit(command, arguments, launch.workers, launch.slurm, options.run.out)
        return 0
    if launch.workers > 1:
        from relay_cli.workers import run_workers

        return run_workers(command, arguments, launch.workers)
    return run_here(command, options, launch)
