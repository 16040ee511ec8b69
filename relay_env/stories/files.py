"""A user's file: from a table to `Story`s or `MultipleChoice`s, and back to one clean table."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

from relay_env.errors import InputError, require_choice
from relay_env.stories import question_files
from relay_env.stories.choices import MultipleChoice
from relay_env.stories.story import NOT_ACTION, TWINS, Query, Story, read_image
from relay_env.tables import Layout, MissingColumnsError, Record, read_table
from relay_env.world import SPLITS, family_seed

CLEAN_FILE = "stories.jsonl"
MAX_IMAGE_BYTES = 2**30  # all of a file's pictures together

Format = Literal["columns", "bigtom", "tombench", "hitom"]
Items = Sequence[Story] | Sequence[MultipleChoice]
"""What a file holds: pairs, or unpaired questions."""

_QUERIES = [f"{kind}_{part}" for kind in ("belief", "action") for part in ("question", *TWINS)]
_IMAGES = [f"image_{twin}" for twin in TWINS]
_REALITY = ["reality_question", "reality", "reality_wrong"]
_OPTIONAL = ["family", "split", *_IMAGES, *_REALITY, "not_action_question", "chain"]
_BIGTOM = (
    *("story", *TWINS, "deed_seen", "deed_unseen"),
    *(f"{kind}_{part}" for part in ("question", *TWINS) for kind in ("belief", "desire", "action")),
)
_BIGTOM_REST = tuple(f"column_{number}" for number in range(len(_BIGTOM) + 1, 20))
_LAYOUTS = {
    "columns": [Layout(("story", *_QUERIES), (*TWINS, *_OPTIONAL)), question_files.COLUMNS],
    "bigtom": [Layout(_BIGTOM, _BIGTOM_REST, header=False)],
    "tombench": [question_files.TOMBENCH],
    "hitom": [question_files.HITOM],
}
_SPLIT_NAMES = {"train": "fit", "dev": "validation", "val": "validation", "valid": "validation"}
_TENTHS = ("test",) * 2 + ("validation",) + ("fit",) * 7


def read_stories(path: Path, form: str = "columns", split: str | None = None) -> Items:
    """The pairs, or else the unpaired questions, of a table or a `datasets` folder.

    Args:
        path: docs/stories.md lists its columns and its limits.
        form: `columns`, or the benchmark whose published file it is: see `Format`.
        split: Only those of `fit`, `validation` or `test`. The file's column `split` names them.
            Without one, a family's hash does, so that its split stays as the file grows.
    """
    require_choice("format", form, _LAYOUTS)
    if (form, split) == ("tombench", "fit"):
        raise InputError("ToMBench's authors ask that no model be trained on it")
    try:
        records = read_table(path, *_LAYOUTS[form])
    except MissingColumnsError as error:
        raise InputError(f"{error}. A benchmark's own file needs its --format") from None
    items: Sequence[Any]
    if "belief_question" in records[0].values:
        items = _pairs(records, form)
    else:
        records = question_files.in_columns(records, form)
        items = question_files.questions_of(records)
    # A family that some rows leave out is more often a merged cell than a family of one.
    if any(named := [bool(record["family"]) for record in records]) and not all(named):
        raise records[named.index(False)].error("other rows have a family, and this one has none")
    if split is None:
        return items
    require_choice("split", split, SPLITS)
    splits = _splits(records, [item.family for item in items])
    if not (chosen := [item for item in items if splits[item.family] == split]):
        raise InputError(f"no row of {path} is in the split {split}; name some in a column `split`")
    # They are numbered as they will be when their clean copy is read.
    noun = chosen[0].name.partition("-")[0]
    return cast(Items, [replace(item, name=f"{noun}-{k}") for k, item in enumerate(chosen, 1)])


def _splits(records: Sequence[Record], families: Sequence[int]) -> dict[int, str]:
    """Each family's split."""
    if not any(record["split"] for record in records):
        return {family: _TENTHS[family % len(_TENTHS)] for family in families}
    splits: dict[int, str] = {}
    for record, family in zip(records, families, strict=True):
        name = record["split"].lower()
        if (split := _SPLIT_NAMES.get(name, name)) not in SPLITS:
            raise record.error(f"split must be one of {', '.join(SPLITS)}, not {name!r}")
        if splits.setdefault(family, split) != split:
            raise record.error(
                f"its story or family is also in the split {splits[family]}, so the test would "
                "not be held out"
            )
    return splits


def _pairs(records: Sequence[Record], form: str) -> list[Story]:
    stories, size = [], 0
    first: dict[str, Record] = {}
    for number, record in enumerate(records, 1):
        stories.append(story := _story(record, f"story-{number}", form))
        contents = repr([story.text, story.endings, story.queries, _image_names(story)])
        if (earlier := first.setdefault(contents, record)) is not record:
            raise record.error(f"it repeats {earlier.where}, and would count twice; delete one")
        if (size := size + sum(map(len, story.images.values()))) > MAX_IMAGE_BYTES:
            raise record.error(f"the pictures so far exceed {MAX_IMAGE_BYTES // 2**30} GB")
    return stories


def _story(record: Record, name: str, form: str) -> Story:
    images = _images(record)
    endings = {twin: record[twin] for twin in TWINS}
    if not images and (empty := [twin for twin in TWINS if not endings[twin]]):
        raise record.error(f"there is nothing under {', '.join(empty)}, and no picture either")
    if endings["seen"] == endings["unseen"] and images.get("seen") == images.get("unseen"):
        raise record.error("seen and unseen are the same, so nothing tells the twins apart")
    queries = {
        kind: _query(record, *(f"{kind}_{part}" for part in ("question", *TWINS)))
        for kind in ("belief", "action")
    }
    action, belief = queries["action"], queries["belief"]
    negated = record["not_action_question"] or _negated(action.text)
    queries[NOT_ACTION] = Query(negated, action.seen, action.unseen)
    if record["reality_question"] or record["reality"]:
        outdated = "belief_seen" if _same(record["reality"], belief.unseen) else "belief_unseen"
        wrong = "reality_wrong" if record["reality_wrong"] else outdated
        queries["reality"] = _query(record, "reality_question", "reality", wrong)
    chain = [part.strip() for part in re.split("[,>]", record["chain"]) if part.strip()]
    # Each of BigToM's questions names its one character.
    if form == "bigtom" and (named := re.match(r"What will (.+?) do\b", action.text)):
        chain = [named[1]]
    label = question_files.family_label(record)
    return Story(
        name,
        family_seed(label or record["story"]),
        record["story"],
        endings,
        queries,
        chain=tuple(chain),
        images=images,
        factors={"group": label} if label else {},
    )


def _same(first: str, second: str) -> bool:
    return question_files.bare(first) == question_files.bare(second)


def _query(record: Record, question: str, seen: str, unseen: str) -> Query:
    if empty := [column for column in (question, seen) if not record[column]]:
        raise record.error(f"there is nothing under {empty[0]}")
    if _same(record[seen], record[unseen]):
        raise record.error(
            f"{seen} and {unseen} are the same, and an agent must choose between them"
        )
    return Query(record[question], record[seen], record[unseen])


def _negated(question: str) -> str:
    if asked := re.fullmatch(r"(What will .+?) do\b(.*)", question):
        return f"{asked[1]} not do{asked[2]}"
    return f"{question} Choose the wrong answer."


def _images(record: Record) -> dict[str, bytes]:
    from PIL.Image import DecompressionBombError

    files = {twin: file for twin in TWINS if (file := record.file(f"image_{twin}"))}
    if len(files) == 1:
        raise record.error("give both image_seen and image_unseen, or neither")
    images = {}
    for twin, file in files.items():
        try:
            images[twin] = file if isinstance(file, bytes) else file.read_bytes()
            read_image(images[twin])
        except (OSError, ValueError, DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or "it is damaged, or no picture"
            name = "" if isinstance(file, bytes) else f" ({file})"
            raise record.error(f"cannot read image_{twin}{name}: {cause}") from None
    return images


def _image_names(story: Story) -> dict[str, str]:
    return {
        t: f"images/{hashlib.sha256(data).hexdigest()[:20]}" for t, data in story.images.items()
    }


def clean_files(items: Items) -> dict[str, bytes]:
    """By name, any pictures and last the table, from which `read_stories` gives these items."""
    files, rows = dict[str, bytes](), []
    for item in items:
        if isinstance(item, MultipleChoice):
            rows.append(question_files.row_of(item))
        else:
            rows.append(_row_of(item))
            files |= {name: item.images[twin] for twin, name in _image_names(item).items()}
    return {**files, CLEAN_FILE: "".join(json.dumps(row) + "\n" for row in rows).encode()}


def _row_of(story: Story) -> dict[str, str]:
    row = {"story": story.text, **story.endings}
    for kind in story.kinds:
        query = story.queries[kind]
        columns = _REALITY if kind == "reality" else [c for c in _QUERIES if c.startswith(kind)]
        row |= dict(zip(columns, (query.text, query.seen, query.unseen), strict=True))
    row |= {"not_action_question": story.queries[NOT_ACTION].text}
    row |= {"chain": ", ".join(story.chain), "family": story.factors.get("group", "")}
    return row | {f"image_{twin}": name for twin, name in _image_names(story).items()}
