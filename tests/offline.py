"""Reading an offline wandb run back from its log, which is in LevelDB's format."""

import json
import struct
from pathlib import Path

BLOCK, HEADER = 32768, 7
WHOLE, LAST = 1, 4


def _records(file):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = file.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if (left := BLOCK - at % BLOCK) < HEADER:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        if at + HEADER + length > len(data):
            return  # the run is still being written
        pending += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    return {one.key or ".".join(one.nested_key): json.loads(one.value_json) for one in items}


class Offline:
    """What a folder has sent offline. Each start writes a piece, and `runs` has their records."""

    def __init__(self, folder):
        files = sorted(folder.glob("wandb/offline-run-*/*.wandb"), key=lambda f: f.stat().st_mtime)
        self.history, self.summary, self.artifacts, self.config = [], {}, {}, {}
        self.runs, self.exits, self.pieces = [], [], len(files)
        self.path = files[-1].parent if files else None
        for record in (record for file in files for record in _records(file)):
            if record.HasField("run"):
                self.run = record.run
                self.runs.append(record.run)
                self.config |= _values(record.run.config.update)
            elif record.HasField("config"):
                self.config |= _values(record.config.update)
            elif record.HasField("exit"):
                self.exits.append(record.exit.exit_code)
            elif record.HasField("history"):
                self.history.append(_values(record.history.item))
            elif record.HasField("summary"):
                self.summary |= _values(record.summary.update)
            elif record.HasField("artifact"):
                files = {
                    one.path: Path(one.local_path) for one in record.artifact.manifest.contents
                }
                self.artifacts.setdefault(record.artifact.type, {}).update(files)

    def logged(self, key):
        return [line[key] for line in self.history if key in line]

    def episodes(self):
        """The lines of every addition to the live table."""
        files = self.artifacts.get("wandb-run-incremental-table", {})
        return [
            line for name in sorted(files) for line in json.loads(files[name].read_text())["data"]
        ]

    def table(self, name):
        """Its rows as dicts. A clip is the path of its file."""
        files = self.artifacts["run_table"]
        table = json.loads(files[f"{name}.table.json"].read_text())
        rows = [dict(zip(table["columns"], line, strict=True)) for line in table["data"]]
        return [
            {**row, "clip": files[row["clip"]["path"]]} if row.get("clip") else row for row in rows
        ]
