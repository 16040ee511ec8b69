"""`relay rerun`: the same run again, from its folder alone."""

from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from eval.commands import COMMANDS
from eval.core.options import RunOptions
from eval.core.parsing import converted, from_values, option_types
from relay_env import InputError
from relay_env.stories.files import CLEAN_FILE
from relay_runs.files import user_path, write_json
from relay_runs.folder import Run, contents
from relay_runs.progress import say
from relay_runs.provenance import provenance


@dataclass(frozen=True)
class Rerun:
    """Repeat a run with its stored options. Other weights or another dtype are not accepted."""

    folder: tyro.conf.Positional[Path]
    """The run to repeat. It stays as it is."""
    out: Path
    """The folder of the new run; the same command resumes it."""
    wandb: bool = False
    """Show the new run in wandb as it is made."""
    device: str = "auto"
    """Where any model runs."""
    base_url: str | None = field(default=None, repr=False)
    """The server of a chat agent; by default OPENAI_BASE_URL. A folder never chooses it."""
    token_budget: int | None = None
    """Stop once a chat agent has used this many tokens."""

    @property
    def run(self) -> RunOptions:
        return RunOptions(out=self.out, wandb=self.wandb)


def rerun(options: Rerun) -> Run:
    first, out = Run.read(user_path(options.folder).resolve()), user_path(options.out).resolve()
    command = COMMANDS.get(name := first.config["command"])
    if not (command and command.splits) or first.options.get("axes"):
        raise InputError(f"{options.folder} was not made by a command that can be repeated from it")
    if out == first.path:
        raise InputError("--out must be another folder; to resume this one, repeat its own command")
    kind, study = command.kind, command.start
    hints, stored = option_types(kind), first.options
    if hints.get("agent") is str and isinstance(stored["agent"], dict):
        [stored["agent"]] = stored["agent"].values()
    values = {key: converted(key, stored[key], hints[key]) for key in hints.keys() & stored}
    # The folder keeps a copy of any file that an option named.
    values |= {"probes": first.path} if stored.get("probes") else {}
    values |= {"file": first.path / "study.yaml"} if name == "run" else {}
    values |= {"file": first.path / CLEAN_FILE} if name == "stories" and stored["file"] else {}
    values |= {"out": out, "device": options.device, "wandb": options.wandb}
    values |= {"base_url": options.base_url, "token_budget": options.token_budget}

    # Begun as a copy of the first run's config, the new folder accepts only the same run.
    now = provenance()
    if (earlier := first.config.get("code", {}).get("source")) != now["code"]["source"]:
        say(f"The code has changed since that run (then {earlier or 'unrecorded'}).")
    seeded = not contents(out)
    if seeded:
        kept = {"working_folder"} if "code" in first.config else {"working_folder", "code"}
        own = {key: value for key, value in now.items() if key not in kept}
        write_json(out / "config.json", {**first.config, **own, "rerun_of": str(first.path)})
    home = Path(first.config.get("working_folder", "."))
    try:
        with chdir(home if home.is_dir() else "."):  # where its relative paths lead
            run: Run = study(from_values(kind, values))
    except InputError as error:
        if seeded and contents(out) == ["config.json"]:
            (out / "config.json").unlink(missing_ok=True)
        raise InputError(f"cannot repeat `relay {name}`: {error}") from None
    return run
