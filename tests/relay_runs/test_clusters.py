"""Shared file systems, tables that were joined by hand, and what a job inherits."""

import errno
import fcntl
import json
import os
from pathlib import Path

import pytest

from relay_env import InputError
from relay_runs.folder import open_run
from relay_runs.ledger import Ledger
from relay_runs.shards import as_shard, on_demand
from relay_runs.work import fill, produce


def squares(run, numbers):
    def rows_of(batch):
        return [{"n": n, "square": n * n} for n in batch]

    fill(run, "Squaring", numbers, rows_of, key=("n",), keys_of=lambda n: [(n,)], batch_size=2)


def pretend_missing(monkeypatch, name):
    stat = Path.stat

    def stale(path, **options):
        if path.name == name:
            raise FileNotFoundError(errno.ENOENT, "cached")
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", stale)
    monkeypatch.setattr(Path, "exists", lambda path: path.name != name and os.path.exists(path))


def test_rows_that_nfs_calls_missing_are_found(tmp_path, monkeypatch):
    file, lock = tmp_path / "rows.jsonl", tmp_path / "lock"
    Ledger(file, lock).add(("n",), {(2,): {"n": 2, "by": "another node"}})
    pretend_missing(monkeypatch, file.name)
    ledger = Ledger(file, lock)
    ledger.add(("n",), {(1,): {"n": 1}, (2,): {"n": 2}})
    ledger.plan(("n",), [(1,), (2,)])
    assert list(ledger.rows()) == [{"n": 1}, {"n": 2, "by": "another node"}]


def test_a_file_that_nfs_calls_missing_is_not_made_again(tmp_path, monkeypatch):
    made = []
    with open_run(tmp_path, "test", {}, {}) as run:
        (tmp_path / "model").touch()
        pretend_missing(monkeypatch, "model")
        produce(run, "Training", {tmp_path / "model": 1, tmp_path / "other": 2}, made.extend)
    assert made == [2]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks here")

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", flock)
        with pytest.raises(InputError, match="has no file locks"), open_run(tmp_path, "a", {}, {}):
            pass
    with open_run(tmp_path, "b", {}, {}) as run:
        assert run.config["command"] == "b"


def test_rows_from_another_run_are_refused_by_line_and_key(tmp_path):
    with open_run(tmp_path, "test", {}, {}) as run:
        squares(run, range(3))
    with (tmp_path / "rows.jsonl").open("a") as file:
        file.write("\n" + json.dumps({"n": 1, "square": -1}) + "\n")
    message = r"rows.jsonl, lines 2 and 5: two rows for n 1\."
    with pytest.raises(InputError, match=message), open_run(tmp_path, "test", {}, {}) as run:
        squares(run, range(3))
    ledger = Ledger(tmp_path / "rows.jsonl")
    with pytest.raises(InputError, match=message):
        list(ledger.rows(key=("n",)))
    assert len(list(ledger.rows())) == 4  # a training curve may repeat a step


def test_rows_of_another_stage_are_no_repeats(tmp_path):
    ledger = Ledger(tmp_path / "rows.jsonl")
    ledger.append([{"pair": 1, "arm": "a"}, {"pair": 2, "arm": "a"}, {"case": 1, "arm": "a"}])
    ledger.require_unique(("case", "arm"), [(1, "a")])
    assert len(list(ledger.rows(key=("case", "arm")))) == 3


def test_a_repeat_is_found_where_rows_leave_out_a_field_of_the_key(tmp_path):
    ledger = Ledger(tmp_path / "rows.jsonl")
    ledger.append([{"case": 1}, {"case": 1, "control": "x"}, {"case": 1}])
    with pytest.raises(InputError, match="lines 1 and 3: two rows for case 1, control None"):
        ledger.require_unique(("case", "control"), [(1, "x"), (1, None)])
    with pytest.raises(InputError, match="lines 1 and 3"):
        list(ledger.rows(key=("case", "control")))


def test_a_shard_says_how_many_batches_are_left(tmp_path):
    told = []
    token = on_demand.set(told.append)
    with as_shard(1, 9, together=True) as shard:
        with open_run(tmp_path, "test", {}, {}) as run:
            for numbers in (range(2), range(2), range(7)):
                squares(run, numbers)
        shard.merge()
    on_demand.reset(token)
    assert told == [1, 3, 0]
