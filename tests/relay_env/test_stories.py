import csv
import io
import json
import re
from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from PIL import Image

from relay_env import InputError, tables
from relay_env.stories import TWINS, generated
from relay_env.stories.files import CLEAN_FILE, clean_files, read_stories
from relay_env.stories.generator import PLACES, plots
from tests.story_readers import chain_of, place_for


def whole(story, twin):
    return " ".join(view.text for view in story.views(twin))


def test_generated_answers_follow_from_the_words():
    for plot, twin, flipped in product(plots(72), TWINS, (False, True)):
        for story in (plot.story(), plot.rival().story()):
            for kind in story.queries:
                question = story.question(kind, flipped)
                assert list(question.chain) == chain_of(question)
                place = place_for(whole(story, twin), chain_of(question))
                right = question.options[story.answer(kind, twin, flipped)]
                assert (right == place) == (kind != "not action")


def test_twins_hold_the_same_words_and_every_kind_of_story_comes_as_often():
    stories = generated(36)
    for story in stories:
        assert Counter(whole(story, "seen").split()) == Counter(whole(story, "unseen").split())
    kinds = Counter(tuple(story.factors.values()) for story in stories)
    assert len(kinds) == 18 and set(kinds.values()) == {2}


def test_no_one_character_of_a_chain_decides_the_answer():
    stories = generated(60, orders=[3], routes=["derived"])
    for position in range(3):
        alone = [place_for(whole(s, "unseen"), [s.chain[position]]) for s in stories]
        right = [
            s.queries["belief"].unseen == place for s, place in zip(stories, alone, strict=True)
        ]
        assert 0.15 < np.mean(right) < 0.55


def test_splits_share_no_name_thing_or_family():
    drawn = [plots(100, split) for split in ("fit", "validation", "test")]
    parts = [{part for p in own for part in (*p.cast, p.thing, p.family)} for own in drawn]
    assert not any(first & second for first, second in combinations(parts, 2))
    assert len({place[0] for place in PLACES}) == len(PLACES)


ROWS = [
    {
        "story": f"Zoë hides {count} keys in the box, and reads.",
        "seen": "Max moves them; Zoë sees that.",
        "unseen": 'Max moves them to the "bag" while Zoë is out.',
        "belief_question": "Where does Zoë think they are?",
        "belief_seen": "In the bag",
        "belief_unseen": "In the box",
        "action_question": "What will Zoë do?",
        "action_seen": "Open the bag",
        "action_unseen": "Open the box",
    }
    for count in ("two", "ten")
]


def as_csv(rows=ROWS, name=str, **form):
    text = io.StringIO()
    csv.writer(text, **form).writerows([map(name, rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


def as_jsonl(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def written(data, name="stories.csv", form="columns"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_stories(tmp_path / name, form)

    return written


def test_a_clean_file_is_read_as_it_stands(read):
    first, second = read(as_csv())
    assert (first.text, first.endings["unseen"]) == (ROWS[0]["story"], ROWS[0]["unseen"])
    assert first.family != second.family
    question = first.question("not action", flipped=True)
    assert question.text == "What will Zoë not do?\nA. Open the box\nB. Open the bag\n"
    assert question.options[first.answer("not action", "seen", flipped=True)] == "A"


SAVED = {
    "semicolons": as_csv(delimiter=";"),
    "tabs": as_csv(delimiter="\t"),
    "quoted, with a hint": "sep=|\n" + as_csv(delimiter="|", quoting=csv.QUOTE_ALL),
    "titles in other case": as_csv(name=lambda name: f" {name.title().replace('_', ' ')}"),
    "a BOM": as_csv().encode("utf-8-sig"),
    "UTF-16": as_csv(delimiter="\t").encode("utf-16"),
    "Windows": as_csv().encode("cp1252"),
    "a huge cell": as_csv([{**row, "scan": "x" * 200_000} for row in ROWS]),
    "a title and empty rows": 'Our "story, set 2\n,,,\n\n' + as_csv().replace("\n", "\n,,\n\n"),
    "two files joined": as_csv(ROWS[:1]) + as_csv(ROWS[1:]),
    "other columns": as_csv([{"id": 1, **dict(reversed(row.items())), "": ""} for row in ROWS]),
    "JSON lines": "\ufeff" + as_jsonl([{**row, "notes": {"a": [1]}} for row in ROWS]) + "\n",
    "a JSON list": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, way):
    assert read(SAVED[way]) == read(as_csv())


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [
        ("cp1251", "Она видит, как Макс кладёт ключи в сумку, и ничего не говорит."),
        ("cp932", "彼女はマックスが鍵をかばんに移すのを見ているが、何も言わない。"),
        ("cp1250", "Łucja widzi, że Maks przekłada klucze do torby, więc się uśmiecha."),
        ("gbk", "她看见马克斯把钥匙放进了包里。她什么也没有说。"),
        ("mac_roman", "She doesn\u2019t look away."),
        ("ascii", "She writes A+ZeVnLIqe- on it."),
    ],
)
def test_a_file_in_another_code_page_is_read_and_the_page_is_named(read, caplog, encoding, ending):
    text = as_csv([row | {"seen": ending} for row in ROWS]).replace("ë", "e")
    assert read(text.encode(encoding))[0].endings["seen"] == ending
    assert ("save it as UTF-8" in caplog.text) == (encoding != "ascii")


def test_a_datasets_class_labels_are_read_as_their_names(read, tmp_path):
    import datasets

    table = datasets.Dataset.from_list([row | {"chain": -1} for row in ROWS])
    table = table.cast_column("chain", datasets.ClassLabel(names=["Max"]))
    for column in ("belief_seen", "belief_unseen"):
        table = table.cast_column(column, datasets.ClassLabel(names=["In the box", "In the bag"]))
    table.save_to_disk(tmp_path / "dataset")
    assert read_stories(tmp_path / "dataset") == read(as_csv())


def second(**cells):
    return [dict.fromkeys(cells, "") | ROWS[0], dict.fromkeys(cells, "") | ROWS[1] | cells]


REFUSED = {
    "line 3: there is nothing under action_seen": as_csv(second(action_seen=" ")),
    "line 3: seen and unseen are the same": as_csv(second(seen=ROWS[1]["unseen"])),
    "line 3: belief_seen and belief_unseen are the same": as_csv(second(belief_seen="in the box.")),
    "line 3: there is nothing under reality": as_csv(second(reality_question="Where are they?")),
    "line 3: give both image_seen and image_unseen": as_csv(second(image_seen="a.png")),
    "line 3: cannot read image_seen": as_csv(second(image_seen="a.png", image_unseen="b.png")),
    "line 2: other rows have a family": as_csv(second(family="keys")),
    "line 3: it repeats": as_csv([ROWS[0], ROWS[0]]),
    "line 3 has 10 cells for 9 columns": as_csv().replace(
        '"Zoë hides ten keys in the box, and reads."', "a, b"
    ),
    "line 3: unexpected end of data": as_csv(ROWS[:1]) + '"Zoë hides',
    "lacks the columns belief_seen: line 1 names story": as_csv().replace("belief_seen", "saw"),
    "two columns are named story": as_csv([{**row, "Story": "x"} for row in ROWS]),
    "if it means family, rename it": as_csv([{**row, "famly": "x"} for row in ROWS]),
    "line 3: this is not valid JSON": as_jsonl() + '{"story": \n',
    "line 2: story holds a list": as_jsonl(second(story=["a", "b"])),
    "has no rows": "",
    "is not text": b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00b\xee\x9dh^\x01\x00\x00\x90",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_with_its_line_and_the_cause(read, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(REFUSED[cause])


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_BYTES", "is too large"), ("MAX_ROWS", "has more")]
)
def test_a_file_above_the_limit_is_refused(read, monkeypatch, limit, cause):
    monkeypatch.setattr(tables, limit, 1)
    with pytest.raises(InputError, match=cause):
        read(as_csv())


def test_bigtoms_columns_go_by_position(read):
    cells = [f"cell, {number}" for number in range(1, 20)]
    cells[7] = "What will Ann Lee do?"
    [story] = read("Some stories\n" + ";".join(cells), form="bigtom")
    assert (story.text, *story.endings.values()) == ("cell, 1", "cell, 2", "cell, 3")
    belief, action = story.queries["belief"], story.queries["action"]
    assert (belief.text, belief.seen, belief.unseen) == ("cell, 6", "cell, 9", "cell, 12")
    assert (action.seen, action.unseen, story.chain) == ("cell, 11", "cell, 14", ("Ann Lee",))


def test_pictures_come_from_files_or_from_a_dataset_and_survive_the_clean_copy(read, tmp_path):
    import datasets

    for name in ("red", "blue"):
        Image.new("RGB", (40, 20), name).save(tmp_path / f"{name}.png")
    extra = {"reality_question": "Where are they?", "reality": "In the bag", "family": 7}
    rows = [{**row, **extra, "image_seen": "red.png", "image_unseen": "blue.png"} for row in ROWS]
    stories = read(as_csv(rows))
    frame = stories[0].views("unseen")[-1].pixels(8)
    assert [frame[0, 4].tolist(), frame[4, 4].tolist()] == [[255, 255, 255], [0, 0, 255]]
    assert stories[0].family == stories[1].family
    assert stories[0].queries["reality"].unseen == "In the box"

    pictures = {f"image_{t}": {"bytes": stories[0].images[t], "path": None} for t in TWINS}
    table = datasets.Dataset.from_list([row | pictures for row in rows])
    table = table.cast_column("image_seen", datasets.Image())
    datasets.DatasetDict(test=table).save_to_disk(tmp_path / "dataset")
    assert read_stories(tmp_path / "dataset") == stories

    (tmp_path / "copy" / "images").mkdir(parents=True)
    for name, data in clean_files(stories).items():
        (tmp_path / "copy" / name).write_bytes(data)
    assert read_stories(tmp_path / "copy" / CLEAN_FILE) == stories
