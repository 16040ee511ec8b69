"""`relay rerun`: the same run again, from its folder alone."""

from contextlib import chdir
from pathlib import Path

from eval.chaining import values_of
from eval.commands import COMMANDS
from eval.core.artifacts import with_artifacts
from eval.core.parsing import from_values
from eval.core.tools import Rerun
from relay_env import InputError
from relay_runs.files import user_path
from relay_runs.folder import Run, begin_as, contents
from relay_runs.progress import say
from relay_runs.provenance import provenance


def rerun(options: Rerun) -> Run:
    """Repeat the run in `options.folder`, or resume the repeat."""
    first, out = Run.read(user_path(options.folder).resolve()), user_path(options.out).resolve()
    command = COMMANDS.get(name := first.config["command"])
    if not (command and command.splits) or first.options.get("axes"):
        raise InputError(f"{options.folder} was not made by a command that can be repeated from it")
    if out == first.path:
        raise InputError("--out must be another folder; to resume this one, repeat its own command")
    if (earlier := first.config.get("code", {}).get("source")) != provenance()["code"]["source"]:
        say(f"The code has changed since that run (then {earlier or 'unrecorded'}).")
    values = values_of(first) | options.flags | {"out": out}
    was_empty, home = not contents(out), Path(first.config.get("working_folder", "."))
    begin_as(first, out)
    try:
        with chdir(home if home.is_dir() else "."):  # where its relative paths lead
            run: Run = command.start(with_artifacts(from_values(command.kind, values)))
    except InputError as error:
        if was_empty and contents(out) == ["config.json"]:
            (out / "config.json").unlink(missing_ok=True)
        raise InputError(f"cannot repeat `relay {name}`: {error}") from None
    return run
