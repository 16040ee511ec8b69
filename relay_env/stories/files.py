"""A user's stories: from a table to `Story`s, and back to one clean table."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from relay_env.stories.story import NOT_ACTION, TWINS, Query, Story, read_image
from relay_env.tables import Record, read_table
from relay_env.world import family_seed

CLEAN_FILE = "stories.jsonl"
MAX_IMAGE_BYTES = 2**30  # all of a file's pictures together

_QUERIES = [f"{kind}_{part}" for kind in ("belief", "action") for part in ("question", *TWINS)]
_IMAGES = [f"image_{twin}" for twin in TWINS]
_REALITY = ["reality_question", "reality", "reality_wrong"]
_OPTIONAL = ["family", *_IMAGES, *_REALITY, "not_action_question", "chain"]
_BIGTOM = [
    *("story", *TWINS, "deed_seen", "deed_unseen"),
    *(f"{kind}_{part}" for part in ("question", *TWINS) for kind in ("belief", "desire", "action")),
]
_BIGTOM_REST = [f"column_{number}" for number in range(len(_BIGTOM) + 1, 20)]


def read_stories(path: Path, form: str = "columns") -> list[Story]:
    """The stories in a CSV, TSV or JSONL file, or in a `datasets` folder.

    Args:
        path: docs/stories.md lists its columns and its limits.
        form: `columns`, or `bigtom` for that benchmark's file, which has no header.
    """
    if form == "bigtom":
        records = read_table(path, _BIGTOM, _BIGTOM_REST, header=False)
    else:
        records = read_table(path, ["story", *_QUERIES], [*TWINS, *_OPTIONAL])
    stories, size = [], 0
    first: dict[str, Record] = {}
    for number, record in enumerate(records, 1):
        stories.append(story := _story(record, f"story-{number}", form))
        contents = repr([story.text, story.endings, story.queries, _image_names(story)])
        if (earlier := first.setdefault(contents, record)) is not record:
            raise record.error(f"it repeats {earlier.where}, and would count twice; delete one")
        if (size := size + sum(map(len, story.images.values()))) > MAX_IMAGE_BYTES:
            raise record.error(f"the pictures so far exceed {MAX_IMAGE_BYTES // 2**30} GB")
    # A family that some rows leave out is more often a merged cell than a family of one.
    if any(named := [bool(story.factors) for story in stories]) and not all(named):
        raise records[named.index(False)].error("other rows have a family, and this one has none")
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
    label = re.sub(r"^(\d+)\.0$", r"\1", record["family"]).casefold()  # a spreadsheet's 7.0 is 7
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
    return first.casefold().strip(". ") == second.casefold().strip(". ")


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


def clean_files(stories: Sequence[Story]) -> dict[str, bytes]:
    """By name, the pictures and last the table, from which `read_stories` gives these stories."""
    files, lines = {}, []
    for story in stories:
        row = {"story": story.text, **story.endings}
        for kind in story.kinds:
            query = story.queries[kind]
            columns = _REALITY if kind == "reality" else [c for c in _QUERIES if c.startswith(kind)]
            row |= dict(zip(columns, (query.text, query.seen, query.unseen), strict=True))
        row |= {"not_action_question": story.queries[NOT_ACTION].text}
        row |= {"chain": ", ".join(story.chain), "family": story.factors.get("group", "")}
        for twin, name in _image_names(story).items():
            row[f"image_{twin}"], files[name] = name, story.images[twin]
        lines.append(json.dumps(row) + "\n")
    return {**files, CLEAN_FILE: "".join(lines).encode()}
