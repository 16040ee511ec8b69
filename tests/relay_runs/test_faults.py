"""A run is broken off at many moments, and must end as if nothing had happened."""

import errno
import os
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import relay_runs
from tests.toy_study import EXPECTED, WORK, notes, shard, study, tables

resource = pytest.importorskip("resource")

_WATCHED = {str(Path(relay_runs.__file__).with_stem(one)) for one in ("files", "ledger", "shards")}


def alone(home):
    study(home)


def sharded(home):
    for index in (2, 1):
        shard(home, index, 2)


def traced(work, stop_at=None, fault=None):
    """Count the lines that `work` runs in the code that writes, and call `fault` at one of them."""
    count, before = 0, sys.gettrace()

    def line(frame, event, argument):
        nonlocal count
        count += event == "line"
        if count == stop_at:
            fault()
        return line

    def call(frame, event, argument):
        code = frame.f_code
        busy = code.co_name.startswith("<") or code.co_name in ("key_of", "_parse", "_parsed")
        return line if code.co_filename in _WATCHED and not busy else None

    sys.settrace(call)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def in_child(work):
    """The exit status of `work` in a process of its own."""
    if not (child := os.fork()):
        status = 99
        try:
            work()
            status = 0
        except KeyboardInterrupt:
            status = 130
        except OSError as error:
            status = error.errno
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def whole_rows(home):
    """Counts the rows on disk, and so shows one that is there twice."""
    lines = (line for file in home.rglob("*.jsonl") for line in file.read_bytes().splitlines())
    return Counter(line for line in lines if line.endswith(b"}"))


def check_resumes(home, run):
    saved = whole_rows(home)
    run(home)
    assert tables(home) == EXPECTED
    assert not saved - whole_rows(home)
    # Only the batch that was in flight is done again.
    assert len([one for one in notes(home) if one != "report"]) <= len(WORK) + 2
    assert not list(home.rglob(".partial-*"))


@pytest.mark.parametrize("run", [alone, sharded])
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_kill_or_ctrl_c_at_any_moment_loses_and_doubles_nothing(tmp_path, run, sent, status):
    lines = traced(lambda: run(tmp_path / "whole"))

    def fault():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.raise_signal(sent)

    for moment in range(lines - sent, 0, -(lines // 12)):
        home = tmp_path / str(moment)
        assert in_child(lambda: traced(lambda: run(home), moment, fault)) == status  # noqa: B023
        check_resumes(home, run)


@pytest.mark.parametrize("run", [alone, sharded])
def test_a_write_that_the_disk_cuts_short_is_mended(tmp_path, run):
    def limited(home, size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        run(home)

    for size in (10, 401, 555, 777):
        home = tmp_path / str(size)
        assert in_child(lambda: limited(home, size)) == errno.EFBIG  # noqa: B023
        check_resumes(home, run)


def test_a_full_disk_while_merging_keeps_the_rows(tmp_path, monkeypatch):
    home, replace = tmp_path / "run", Path.replace

    def refuse_tables(scratch, target):
        if target.suffix == ".jsonl":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(scratch, target)

    with monkeypatch.context() as patch, suppress(OSError):
        patch.setattr(Path, "replace", refuse_tables)
        sharded(home)
    assert "report" not in notes(home)
    assert whole_rows(home).total() == sum(map(len, EXPECTED.values()))
    check_resumes(home, sharded)


def test_a_shard_mends_the_half_row_that_another_left(tmp_path):
    home = tmp_path / "run"
    shard(home, 1, 2)
    (home / "rows.jsonl").write_bytes((home / "rows.jsonl").read_bytes()[:-9])
    check_resumes(home, lambda home: shard(home, 2, 2))
