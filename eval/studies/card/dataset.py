"""`relay dataset`: the benchmark's cases, as an image folder that `datasets` loads."""

import hashlib
import io
import json
from pathlib import Path

from PIL import Image

from eval.core.folders import open_folder
from eval.core.options import stored
from eval.studies.card.audit import save_audit
from eval.studies.card.items import Item, case_item
from eval.studies.card.options import Dataset
from relay_env.chain.cases import Case, cases
from relay_runs.files import write_bytes
from relay_runs.folder import FORMAT_VERSION, Row, Run
from relay_runs.work import fill

FOLDERS = {"probe": "train", "evaluation": "test"}
_CARD = """---
license: mit
configs:
- config_name: default
  data_files:
  - split: train
    path: train/**
  - split: test
    path: test/**
---
# Relay Chain cases

Written by `relay dataset` of relay-chain. `train` is the half that fits probes, and `test` is the
evaluation half. Labels come from the rules of the world.
"""


def dataset(options: Dataset) -> Run:
    chosen, config = cases(options.run.seed, options.cases.bases), stored(options)
    items = [case_item(case, config) for case in chosen]
    with open_folder("dataset", options.run, config, {}) as run:
        fill(
            run,
            "Writing cases",
            list(zip(chosen, items, strict=True)),
            lambda batch: [_written(run.path, *pair, options.frame_size) for pair in batch],
            key=("case",),
            keys_of=lambda pair: [(pair[0].name,)],
            batch_size=options.run.batch_size,
        )
        # In a sharded run, only a shard that finds every row there gets past these lines.
        for split, name in FOLDERS.items():
            lines = (json.dumps(row) + "\n" for row in run.rows() if row["split"] == split)
            write_bytes(run.path / name / "metadata.jsonl", "".join(lines).encode())
        write_bytes(run.path / "README.md", _CARD.encode())
        save_audit(run, chosen, items)
    return run


def _written(folder: Path, case: Case, item: Item, size: int) -> Row:
    names, digest = [], hashlib.sha256()
    for number, view in enumerate(item.clip()):
        pixels, png = view.pixels(size), io.BytesIO()
        digest.update(pixels.tobytes())
        Image.fromarray(pixels).save(png, "PNG")
        names.append(f"{case.name}-{number}.png")
        write_bytes(folder / FOLDERS[case.split] / names[-1], png.getvalue())
    return {
        **item.fields,
        "frames_file_names": names,
        "briefing": item.questions["belief"].briefing,
        **{f"{axis}_question": question.text for axis, question in item.questions.items()},
        **{f"{axis}_statements": question.statements for axis, question in item.questions.items()},
        **{axis: item.truth[axis] for axis in item.questions},
        "seed": case.seed,
        "layout": str(case.history()[0].layout),
        "actions": case.actions[: case.asked],
        "gate_distance": case.gate_distance,
        "twin_hash": case.twin_hash,
        "frames_hash": digest.hexdigest()[:16],
        "format_version": FORMAT_VERSION,
    }
