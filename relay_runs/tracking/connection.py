"""Which wandb run a folder goes to, and what that run has been sent."""

import json
import os
import secrets
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from relay_runs.artifacts import SCHEME, bare
from relay_runs.files import is_there, read_json, write_json
from relay_runs.folder import FORMAT_VERSION, WANDB, Run
from relay_runs.keys import redacted
from relay_runs.nesting import full_name
from relay_runs.progress import say

START_SECONDS, UPLOAD_SECONDS = 60, 900
PROJECT = "relay-chain"


@dataclass(frozen=True)
class Place:
    """A `part` belongs to another run. One that is `live` is being made, if `shared` by shards."""

    group: str | None
    part: bool
    live: bool = False
    shared: bool = False


@dataclass
class Sent:
    """The curve's last step, the episodes by name and condition, and a digest of the results."""

    step: float = -1
    episodes: list[str] = field(default_factory=list)
    results: str | None = None


def in_sweep() -> bool:
    """Whether the agent of a wandb sweep has started this."""
    return bool(os.environ.get("WANDB_SWEEP_ID"))


class Connection:
    """The caller's open run if there is one (`borrowed`), else a sweep's, else the folder's."""

    def __init__(self, run: Run, place: Place) -> None:
        import wandb

        self._run, self._place, self._file = run, place, run.path / WANDB / "relay.json"
        self._stored = read_json(self._file) if is_there(self._file) else {}
        self.borrowed: Any = None if place.part else wandb.run
        self._given = given = self.borrowed.settings if self.borrowed else wandb.setup().settings
        self._offline = given.mode in ("offline", "dryrun", "disabled")
        earlier = self._stored.get("run", {})
        self._address = {
            "entity": given.entity or earlier.get("entity"),
            "project": given.project or earlier.get("project", PROJECT),
            "id": given.run_id if self.borrowed or in_sweep() else earlier.get("id") or _new_id(),
        }
        # What went to an offline run, or to another project, has not reached this one.
        server = given.mode if self._offline else given.base_url
        self._key = " ".join([server, *filter(None, self._address.values())])
        self.sent = Sent(**self._stored.get("sent", {}).get(self._key, {}))

    def open(self) -> Any:
        """The wandb run, ready to be logged to."""
        import wandb

        self.remember()
        if session := self.borrowed:
            session.config.update({"relay": _config(self._run)}, allow_val_change=True)
        else:
            session = self._started(wandb)
            if not self._offline:  # after a crash, only the server knows what has arrived
                self.sent.step = session.summary.get("curve/step", -1)
        session.define_metric("curve/*", step_metric="curve/step")
        for name in () if self._offline else self._run.config.get("artifacts", {}).values():
            with suppress(wandb.Error):  # it may have been deleted since
                session.use_artifact(bare(name))
        return session

    def _started(self, wandb: Any) -> Any:
        # With no key, `init` would wait at a prompt.
        if not self._offline and not wandb.login(prompt=False, verify=False):
            raise RuntimeError("there is no API key; run `wandb login`, or set WANDB_MODE=offline")
        settings = wandb.Settings(
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", START_SECONDS)),
            finish_timeout=self._given.finish_timeout or UPLOAD_SECONDS,
            finish_timeout_raises=True,
            console="off",
            # wandb's notes on the machine hold the command line, just as it was typed.
            x_disable_meta=any(redacted(word) != word for word in sys.argv),
            silent=True,  # its spinners would run through our progress bars
            x_disable_stats=not self._place.live,  # they would describe the upload
            x_update_finish_state=not self._place.shared,  # other shards go on
            x_transaction_log_flush_interval=1,
        )
        session = wandb.init(
            **({} if in_sweep() else self._address),
            name=os.environ.get("WANDB_NAME", full_name(self._run)),
            group=self._place.group,
            job_type=self._run.config["command"],
            config=_config(self._run),
            dir=self._run.path,
            resume="allow",  # offline, `wandb sync` then joins the pieces
            reinit="create_new",
            settings=settings,
        )
        say(f"wandb: {session.settings.sync_dir if self._offline else session.url}")
        return session

    def remember(self) -> None:
        """Keep the run's address and `sent` in the folder."""
        stored = {"format_version": FORMAT_VERSION, **self._stored}
        stored["sent"] = {**stored.get("sent", {}), self._key: asdict(self.sent)}
        if not self.borrowed:
            stored["run"] = self._address
        if stored != self._stored:
            write_json(self._file, stored)
            self._stored = stored


def _config(run: Run) -> Any:
    """wandb refuses a config that has an artifact's full name below its top level."""
    return json.loads(json.dumps(run.config).replace(f"{SCHEME}//", ""))


def _new_id() -> str:
    """One command may make several runs, so WANDB_RUN_ID is only how their ids begin."""
    given = os.environ.get("WANDB_RUN_ID")
    return f"{given[:48]}-{secrets.token_hex(4)}" if given else secrets.token_hex(6)
