"""Running a command as an array of SLURM jobs, one for each shard."""

import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from relay_cli.launching import Slurm
from relay_cli.running import run_shard
from relay_env import InputError
from relay_runs.keys import refuse_keys
from relay_runs.progress import say
from relay_runs.sheets import slug

LOGS = ".slurm"
_SETTINGS = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")  # these describe no job
_WARNING_SECONDS = 30  # before the time limit; a shard has nothing to save, and only requeues


class _Job(submitit.helpers.Checkpointable):
    """submitit requeues such a job with the same arguments, and the run folder does the rest."""

    def __call__(self, command: str, arguments: Sequence[str], shard: str) -> None:
        # submitit ignores it, so a cancelled job would hold its shard until SLURM lost patience.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if status := run_shard(command, arguments, shard):
            sys.exit(status)


def submit(
    command: str, arguments: Sequence[str], count: int, options: Slurm, out: Path | None
) -> None:
    """Queue `count` shards of the command, and return without waiting for them."""
    if out is None:
        raise InputError("--slurm needs --out: a folder on a disk that all nodes see")
    for argument in arguments:
        refuse_keys(argument, "the jobs' files")
    if submitit.SlurmExecutor.affinity() <= 0:
        raise InputError(
            "there is no srun here, so this is no SLURM login node; without --slurm, --workers "
            "starts processes on this machine"
        )
    executor = submitit.SlurmExecutor(
        out / LOGS,
        max_num_timeout=options.requeue,
        python=f"{shlex.quote(sys.executable)} -P",  # -P keeps a user's own eval.py off the path
    )
    further = (option.partition("=") for option in options.sbatch)
    executor.update_parameters(
        job_name=f"relay-{slug(f'{command} {out.name}')}",
        array_parallelism=options.at_once,
        partition=options.partition,
        gpus_per_node=options.gpus or None,
        cpus_per_task=options.cpus,
        # Since SLURM 22.05, srun does not take this over from sbatch.
        srun_args=[f"--cpus-per-task={options.cpus}"] if options.cpus else None,
        time=options.time_limit,
        signal_delay_s=_WARNING_SECONDS,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True} | {k: value or True for k, _, value in further},
    )
    shards = [f"{index + 1}/{count}" for index in range(count)]
    try:
        # From inside another job, sbatch would pass on that job's SLURM_* variables.
        settings = {
            name: setting for name, setting in os.environ.items() if name.startswith(_SETTINGS)
        }
        with submitit.helpers.clean_env():
            os.environ.update(settings)
            jobs = executor.map_array(_Job(), [command] * count, [list(arguments)] * count, shards)
    except FailedJobError as error:
        raise InputError(f"SLURM refused the jobs: {error}") from None
    number = jobs[0].job_id.split("_")[0]
    say(
        f"Submitted SLURM job {number}. Follow it with `squeue -j {number}`, and stop it with "
        f"`scancel {number}`; the same command resumes it.\nLogs: {out / LOGS}\n"
        f"The last shard to finish writes {out / 'report.html'}"
    )
