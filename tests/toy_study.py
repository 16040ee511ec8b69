"""A study of every shape that shards must handle, whose results are known without running it."""

import json
import os

from relay_runs.files import read_json, write_json
from relay_runs.folder import open_run
from relay_runs.shards import as_shard
from relay_runs.work import fill, produce

UNITS = 7


def note(folder, *words):
    """Log a piece of work beside the folder, whichever process does it."""
    log = os.open(folder.with_suffix(".log"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(log, (" ".join(map(str, words)) + "\n").encode())
    os.close(log)


def notes(folder):
    log = folder.with_suffix(".log")
    return log.read_text().splitlines() if log.exists() else []


def add_rows(home, run, stage, value, batch_size=2, **more):
    def rows_of(batch):
        for unit in batch:
            note(home, stage, unit)
        return [{"stage": stage, "n": n, "k": k, "v": value * n} for k in (0, 1) for n in batch]

    def keys_of(unit):
        return [(stage, unit, 0), (stage, unit, 1)]

    names = {"key": ("stage", "n", "k"), "keys_of": keys_of}
    fill(run, stage, range(UNITS), rows_of, batch_size=batch_size, **names, **more)


def study(home, batch_size=2):
    """Files, then a fit to all of them, then rows that are read, then rows from those."""
    with open_run(home, "toy", {}, {}) as run:
        files = {home / "parts" / f"{n}.json": n for n in range(UNITS)}

        def record(batch):
            for unit in batch:
                note(home, "part", unit)
                write_json(home / "parts" / f"{unit}.json", {"n": unit})

        def train(_):
            with open_run(home / "model", "toy", {}, {}) as inner:
                add_rows(home, inner, "train", 1)
            write_json(home / "fit.json", {"sum": sum(read_json(one)["n"] for one in files)})

        produce(run, "parts", files, record, batch_size=batch_size)
        produce(run, "fit", {home / "fit.json": None}, train)
        add_rows(home, run, "tune", read_json(home / "fit.json")["sum"], table="tune", needed=True)
        tuned = sum(place * row["v"] for place, row in enumerate(run.rows("tune")))
        add_rows(home, run, "first", tuned, batch_size)
        with open_run(home / "inner", "toy", {}, {}) as inner:
            add_rows(home, inner, "inner", 2, batch_size)
        add_rows(home, run, "second", 3, batch_size, table=lambda key: ("rows", "more")[key[2]])


def shard(home, index, count, batch_size=2, **more):
    with as_shard(index, count, **more) as own:
        study(home, batch_size)
        own.merge()
        note(home, "report")


def _rows(stage, value, ks=(0, 1)):
    return [{"stage": stage, "n": n, "k": k, "v": value * n} for n in range(UNITS) for k in ks]


_TUNE = _rows("tune", sum(range(UNITS)))
EXPECTED = {
    "tune.jsonl": _TUNE,
    "rows.jsonl": _rows("first", sum(i * row["v"] for i, row in enumerate(_TUNE)))
    + _rows("second", 3, [0]),
    "more.jsonl": _rows("second", 3, [1]),
    "inner/rows.jsonl": _rows("inner", 2),
    "model/rows.jsonl": _rows("train", 1),
}
STAGES = ("part", "train", "tune", "first", "inner", "second")
WORK = sorted(f"{stage} {n}" for stage in STAGES for n in range(UNITS))


def tables(home):
    return {
        file.relative_to(home).as_posix(): list(map(json.loads, file.read_text().splitlines()))
        for file in home.rglob("*.jsonl")
    }
