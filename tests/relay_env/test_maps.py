import re
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from relay_env import InputError
from relay_env.chain.maps import MAX_BYTES, read_map
from tests.relay_env.play import MAP, finish, outcome, started

NARROW = ".#.#.\n1#2#.\na#b#G\n3A.B.\n.#.#."
WALLED = "###########\n#1a#2b.#..#\n#3.A...B.G#\n###########"
OPEN = f"...#...#...\n{MAP}"
ONE_ROW = "1a3A2bB.G"
MAPS = {"plain": MAP, "narrow": NARROW, "walled": WALLED, "open": OPEN, "one row": ONE_ROW}
every_map = pytest.mark.parametrize("text", MAPS.values(), ids=MAPS)
quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def each_row(change):
    return lambda text: "\n".join(map(change, text.splitlines()))


SAVED_AS = {
    "CRLF": lambda text: (text + "\n").replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "indented": each_row(lambda row: "\t  " + row + "  "),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n \n") + "\n\n",
    "spaced": each_row(" ".join),
    "tabs": each_row("\t".join),
    "spreadsheet": each_row(lambda row: ";".join(f'"{cell}"' for cell in row)),
    "autocorrected": lambda text: text.replace("...", "\N{HORIZONTAL ELLIPSIS}"),
    "fenced": lambda text: f"# Map\n\n```text\n{text}\n```\nSee you.",
    "legend": lambda text: f"{text}\n\n# wall, . floor, G goal",
}
TITLES = [
    *("My map", "Level 2", "# map 3", "# 1", "#1", "2", "1.", "A B test", "a b", "## Map ##"),
    *("## 1", "My map\n======", "Map\n===========", "Map\n-----", "Map v1.2.3", "maps/a.txt"),
    *("Wait... what?", "Übung 1", "地图", "// easy", "#", "# A", "### Level 1", "\ufeff## 1"),
]


@every_map
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_map_reads_the_same_however_it_is_saved(text, form, tmp_path):
    path = tmp_path / "map.txt"
    path.write_bytes(SAVED_AS[form](text).encode())
    assert str(read_map(path)) == str(read_map(SAVED_AS[form](text))) == text


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(encoding, tmp_path):
    path = tmp_path / "map.txt"
    path.write_bytes(f"Übung\n\xa0{SAVED_AS['autocorrected'](MAP)}".encode(encoding))
    assert str(read_map(str(path))) == MAP


@every_map
@pytest.mark.parametrize(
    "saved",
    [
        *(("Карта номер один\n{}", name) for name in ("koi8-r", "cp1251", "shift_jis", "euc-kr")),
        *(("迷路の地図\n{}", name) for name in ("gbk", "utf-8", "utf-16-le", "utf-32-be")),
        ("Übung 1\n\xa0{}", "utf-8"),
        ("Première étape\n\xa0{}", "cp1252"),
        ("ï»¿\xa0{}", "utf-8"),  # an editor kept the mark of UTF-8
        ("{}\r\n\x1a", "ascii"),
    ],
)
def test_a_title_in_any_encoding_and_stray_marks_cost_no_cell(text, saved, tmp_path):
    form, encoding = saved
    (tmp_path / "map.txt").write_bytes(form.format(text).encode(encoding))
    assert str(read_map(tmp_path / "map.txt")) == text


@every_map
@pytest.mark.parametrize("mark", ["\xa0", "ï»¿\xa0"])
def test_a_code_page_that_no_word_gives_away_is_never_misread(text, mark, tmp_path, caplog):
    (tmp_path / "map.txt").write_bytes((mark + text).encode("cp1252"))
    try:
        assert str(read_map(tmp_path / "map.txt")) == text
    except InputError as error:
        assert "map.txt" in str(error) and "save it as UTF-8" in caplog.text


def test_lines_as_long_as_a_file_may_be_are_read():
    """With patterns that backtrack, each of these takes many seconds."""
    assert str(read_map(f"{' ' * 65_000}Title\n{MAP}")) == MAP
    with pytest.raises(InputError, match="cannot read "):
        read_map(f".{'c' * 65_000}!")


@pytest.mark.parametrize("title", TITLES)
def test_a_title_is_skipped(title):
    for text in MAPS.values():
        assert str(read_map(f"{title}\n{text}")) == text
        assert str(read_map(f"{text}\n{title}")) == text


@pytest.mark.parametrize("title", ["### 12", "#### Level 1"])
def test_a_title_that_could_be_a_row_of_this_map_is_refused(title):
    assert str(read_map(f"{title}\n{MAP}")) == MAP
    with pytest.raises(InputError, match=r"line 1\b"):
        read_map(f"{title}\n{NARROW}")


@every_map
def test_a_row_with_one_slip_is_refused_by_its_line(text):
    rows = text.splitlines()
    for number, row in enumerate(rows, 1):
        for at in range(len(row)):
            slips = [row[:at] + char + row[at + skip :] for char in "xO0-" for skip in (0, 1)]
            if len(rows) > 2:
                slips += [row[:at] + char + row[at + 1 :] for char in ("", " ", ",", "..")]
            for slip in slips:
                with pytest.raises(InputError, match=rf"line {number + 1}\b"):
                    read_map("\n".join(["Title", *rows[: number - 1], slip, *rows[number:]]))


@pytest.mark.parametrize(
    "row",
    [
        *("ooo#ooo#ooo", "---#---#---", "XXXXXXXXXXX", "oooXoooXooo", "   #   #   ", "...#"),
        *("...#...#...  the edge of the world", "####wall###", "...#oops#...", "...|...|..."),
        "###### ox##",
        *("...........", "# . . x . . x . . . .", "#### x ######", "·" * 3 + "#···#···", "#####"),
    ],
)
def test_a_badly_typed_outer_row_is_no_title(row):
    with pytest.raises(InputError, match=r"line 1\b"):
        read_map(f"{row}\n{MAP}")
    with pytest.raises(InputError, match=r"line 4\b"):
        read_map(f"{MAP}\n{row}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no map found"),
        ("Title\nand nothing else", "no map found"),
        (MAP.replace("G", "g"), "line 2, column 11: 'g' is not a cell"),
        (MAP.replace("G", "."), "lines 1 to 3: there is no 'G'"),
        ("1 a . # 2 b # .\n3 . a A . . B G", "line 2, column 5: a second 'a'"),
        ("1a3B2bA.G", "column 4: 'B' must be right of 'A'"),
        ("1a.A32bBG", "column 4: 'A' must be right of '3'"),
        ("1a3AG2bB.", "column 5: 'G' must be right of 'B'"),
        (MAP[:-4] + "....", "line 3, column 8: the column of gate B must be wall"),
        ("1a3AB2bG", "column 5: unsolvable: the traveller needs a cell between"),
        ("1#a3A2bBG", "column 3: unsolvable: holder_0 cannot reach lever a"),
        ("1a23A.bBG", "column 7: unsolvable: holder_1 cannot reach lever b"),
        ("1a3#A2bBG", "column 5: unsolvable: the traveller cannot reach gate A"),
        ("1a3A#2bBG", "column 8: unsolvable: the traveller cannot get from A to gate B"),
        ("1a3A2bB#G", "column 9: unsolvable: the traveller cannot get from B to the goal"),
    ],
)
def test_a_wrong_map_is_refused_with_place_and_cause(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_map(text)


def sized(rows, columns):
    return "\n".join([ONE_ROW.ljust(columns, "."), *["...#..#".ljust(columns, ".")] * (rows - 1)])


def test_the_size_limit(tmp_path):
    assert outcome(finish(started(sized(64, 64), obs="pixels"))) == "success"
    for shape in ((65, 9), (1, 65)):
        with pytest.raises(InputError, match="the limit is 64 by 64"):
            read_map(sized(*shape))
    path = tmp_path / "huge.txt"
    path.write_text("." * (MAX_BYTES + 1))
    for source in (path, path.read_text()):
        with pytest.raises(InputError, match="at most 65,536 bytes"):
            read_map(source)


@pytest.mark.parametrize(
    "path",
    [
        *("maps/levl.txt", "a.b", "1", "../../a.txt", "./ab", "123123123.map", "map", "..", "a\0b"),
        *("~nobody-at-all/map.txt", r"C:\maps\a.txt", "missing.txt\n", Path("1a3A2bB.G")),
    ],
    ids=repr,
)
def test_a_mistyped_path_is_reported_as_a_path(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot read "):
        read_map(path)


@quick
@given(st.sampled_from([OPEN, WALLED]), st.sampled_from([0, -1]), st.data())
def test_three_slips_never_lose_an_outer_row(text, end, data):
    rows = text.splitlines()
    for _ in range(3):
        at = data.draw(st.integers(0, len(rows[end]) - 1))
        char = data.draw(st.sampled_from(["", *"#. ,xo-=1A"]))
        rows[end] = rows[end][:at] + char + rows[end][at + data.draw(st.integers(0, 1)) :]
    assume("\n".join(rows) != text)
    try:
        layout = read_map("\n".join(rows))
    except InputError:
        return
    assert len(layout.walls) == len(rows)


@quick
@given(
    st.sampled_from(list(MAPS.values())),
    st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=3),
    st.lists(st.tuples(st.integers(0, 50), st.sampled_from("#.\n") | st.characters()), max_size=2),
)
def test_a_mangled_map_is_refused_or_can_be_won(text, swaps, edits):
    chars = list(text)
    for one, other in swaps:
        one, other = one % len(chars), other % len(chars)
        chars[one], chars[other] = chars[other], chars[one]
    for at, char in edits:
        chars[at % len(chars)] = char
    try:
        env = started("".join(chars))
    except InputError:
        return
    assert outcome(finish(env)) == "success"


@quick
@given(st.binary(max_size=60) | st.text("#.3AB \n`=", max_size=60).map(str.encode))
def test_a_file_that_is_no_map_is_refused(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "noise.txt"
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"noise\.txt"):
        read_map(path)
