"""Pages and their replay viewer, in a real browser."""

import base64
import csv
import io
import json
import re
import shlex
import shutil
import tarfile
from collections import ChainMap
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import agents
import relay_env
from eval.core.episodes import episodes_of
from eval.report import opening
from eval.report import viewer as viewing
from eval.reporting import publish
from relay_env import InputError
from relay_env.chain.codes import ACTIONS
from relay_runs.cells import Number
from relay_runs.folder import Run
from relay_runs.page import save_report
from relay_runs.report import Report, Table
from relay_runs.sprites import SIZE
from tests.reviewed import played, relay, talked

HOSTILE = "</script><img src=x onerror='window.hit=1'><!--<script>\"&amp;{{ 1 }}\u2028"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the viewer's tests need Chromium on the PATH")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def view(tab):
    """Opens a run's page. It may raise no error, and fetch nothing."""
    faults = []

    def on_request(request):
        if not request.url.startswith("data:") and "/report.html" not in request.url:
            faults.append(request.url)

    def on_error(error):
        faults.append(error)

    def opened(run, episodes=None, width=1280, **media):
        if episodes:
            save_report(run, Report("A run"), viewing.replays(run, episodes))
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(**{"media": "screen", "color_scheme": "light", **media})
        tab.goto("about:blank")
        tab.goto((run.path / "report.html").as_uri())
        tab.wait_for_selector("[data-ready], body:not(:has(#viewer))")
        return tab

    tab.on("request", on_request)
    tab.on("pageerror", on_error)
    yield opened
    tab.remove_listener("request", on_request)
    tab.remove_listener("pageerror", on_error)
    assert not faults


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    episodes = relay_env.episodes(4)
    run = talked(tmp_path_factory.mktemp("talk"), episodes)
    save_report(run, Report("A run"), viewing.replays(run, episodes))
    return run, episodes, list(run.rows())


def pixels(page, selector):
    address = page.eval_on_selector(selector, "canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))[..., :3]


def world_at(episode, row, step):
    world = episode.start()
    for joint in row["actions"][:step]:
        world.step(dict(zip(world.agents, joint, strict=True)))
    return world


def marked(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(one => Number(one.dataset.step))")


def menu(page, name):
    return page.eval_on_selector_all(f"#{name} option", "all => all.map(one => one.value)")


def step(page):
    return int(page.input_value("#step"))


def test_it_opens_where_the_conditions_part_and_shows_the_true_frames(view, talk):
    run, episodes, (plain, pushed, *_) = talk
    page, parting = view(run), pushed["decisions"][0]["step"]
    assert step(page) == parting > 0
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    for side, row in (("a", plain), ("b", pushed)):
        world = world_at(episodes[0], row, parting + 2)
        for kind, fog in (("observer", False), ("own", True)):
            expected = world.view("holder_0", fog).pixels(SIZE)
            assert np.array_equal(pixels(page, f"#side-{side} .{kind}"), expected)
    assert f"Ended at step {pushed['steps']}: early release" in page.inner_text("#now-b")
    assert page.inner_text("#side-b .ending").startswith("holder_0 lost the episode")
    page.keyboard.press("d")
    said = page.inner_text("#now-b")
    assert 'answers "Yes". The expert would answer "No". Edited.' in said
    assert "Margin +1 for Yes. Probe -5." in said
    moves = [ACTIONS[action] for action in pushed["actions"][parting]]
    assert f"holder_1's move: {moves[1]}." in said and f"traveller_0's move: {moves[2]}." in said
    assert '"belief" is false: it is not the case that a holder has seen the crossing' in said
    a, b = (page.locator(f".reading.{side}").first.bounding_box() for side in "ab")
    assert abs(b["x"] - a["x"]) > 0.7 * a["width"]


def test_the_timeline_holds_readings_margins_labels_and_edits(view, talk):
    run, episodes, (plain, pushed, *_) = talk
    page = view(run)
    asked = [one["step"] for one in plain["decisions"]]
    assert marked(page, ".reading.a") == marked(page, ".margin.a") == asked
    heights = page.eval_on_selector_all(".reading.a", "all => all.map(o => o.y.baseVal.value)")
    assert heights[-1] < heights[0]  # the reading rises at the crossing
    assert marked(page, ".truth.a") == list(range(asked[-1], plain["steps"] + 1))
    assert marked(page, ".edited") == marked(page, ".answer.wrong") == [pushed["steps"] - 1]
    page.select_option("#label", "knows")
    steps = range(plain["steps"] + 1)
    knows = [n for n in steps if world_at(episodes[0], plain, n).labels("holder_0")["knows"]]
    assert marked(page, ".truth.a") == knows


def test_keys_and_the_pointer_scrub_and_play(view, talk):
    run, _, rows = talk
    page = view(run)
    page.keyboard.press("0")
    page.keyboard.press("ArrowLeft")
    assert step(page) == 0
    page.locator(".reading.a").last.click(force=True)
    assert step(page) == rows[0]["decisions"][-1]["step"]
    for key in ("e", "ArrowLeft", "ArrowLeft", "p"):
        page.keyboard.press(key)
    page.wait_for_selector("#play:text-is('Play')")
    assert step(page) == rows[0]["steps"]
    page.keyboard.press("[")
    assert page.input_value("#episode") == "test-1-FB"


def test_a_finger_scrolls_past_the_timeline_and_taps_a_step(browser, talk):
    page = browser.new_page(viewport={"width": 390, "height": 500}, has_touch=True)
    page.goto((talk[0].path / "report.html").as_uri())
    page.wait_for_selector("[data-ready]")
    touch, start = page.context.new_cdp_session(page), step(page)
    for part in ("#step", "#timeline"):
        page.eval_on_selector(part, "part => part.scrollIntoView({block: 'center'})")
        box = page.locator(part).bounding_box()
        x, y = box["x"] + box["width"] - 2, box["y"] + 8
        for kind, drop in (
            ("touchStart", 0),
            ("touchMove", 40),
            ("touchMove", 80),
            ("touchEnd", 0),
        ):
            points = [] if kind == "touchEnd" else [{"x": x, "y": y + drop}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        assert step(page) == start
    page.tap("#timeline", position={"x": box["width"] - 2, "y": 8})
    assert step(page) == talk[2][0]["steps"] != start
    page.close()


def test_filters_follow_the_chosen_conditions(view, talk):
    page = view(talk[0])
    page.select_option("#group", "FB")
    page.select_option("#outcome", "early_release")
    assert menu(page, "episode") == ["test-0-FB", "test-1-FB"]
    page.select_option("#b", "none")
    assert menu(page, "episode") == []
    assert "No episode" in page.inner_text("#matches")
    page.select_option("#outcome", "success")
    assert page.is_disabled("#part")


def test_the_address_holds_the_moment_and_a_menu_keeps_the_step(view, talk):
    page = view(talk[0])
    page.select_option("#episode", "test-1-TB")
    page.fill("#step", "20")
    chosen = {"b": "none", "a": "pushed", "label": "knows", "group": "TB", "episode": "test-1-TB"}
    for name in list(chosen)[:-1]:
        page.select_option(f"#{name}", chosen[name])
        assert step(page) == 20
    page.focus("#label")
    page.keyboard.press("0")  # a menu does not keep the keys to itself
    assert step(page) == 0
    page.fill("#step", "20")
    page.select_option("#label", menu(page, "label")[menu(page, "label").index("knows") - 1])
    page.press("#label", "ArrowDown")
    before = page.inner_text("#stage")
    page.reload()
    page.wait_for_selector("[data-ready]")
    assert {name: page.input_value(f"#{name}") for name in chosen} == chosen
    assert (step(page), page.inner_text("#stage")) == (20, before)


def test_hostile_text_stays_text_and_fits_a_phone(view, tmp_path):
    episodes = [replace(relay_env.episodes(1)[0], name=HOSTILE + "w" * 200)]
    page = view(talked(tmp_path, episodes, HOSTILE + "w" * 200, HOSTILE), episodes, width=360)
    assert page.text_content("#words-b .reply") == f"reply {HOSTILE}" + "w" * 200
    assert page.text_content("#words-b .prompt") == f"ask {HOSTILE}" + "w" * 200
    assert (menu(page, "episode"), page.input_value("#b")) == ([episodes[0].name], HOSTILE)
    assert page.text_content("#side-b .name") == f"B: {HOSTILE}"
    assert page.eval_on_selector_all("#viewer .name", HIDDEN) == []
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("world", ["recall", "tmaze3", "signalling"])
def test_rows_without_readings_or_prompts_replay_in_every_world(view, tmp_path, world):
    role = relay_env.worlds.roles(world)[0]
    run = played(tmp_path, "random", 1, world=world, role=role)
    [row], [episode] = run.rows(), episodes_of(run.options, 1)
    page, first = view(run, [episode]), row["decisions"][0]
    page.fill("#step", str(first["step"]))
    then = world_at(episode, row, first["step"])
    question = then.turn(role, "primitive").question
    assert page.text_content("#words-a .prompt").endswith(question.text)
    assert page.text_content("#words-a .reply") == question.options[first["choice"]]
    assert np.array_equal(pixels(page, "#side-a .own"), then.view(role).pixels(SIZE))
    assert page.is_hidden("#group") and page.is_hidden("#side-b")


def test_a_large_run_says_what_it_embeds_and_replays_any_other(view, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(viewing, "FIRST", 1)
    monkeypatch.setattr(viewing, "MOST", 4)
    run = played(tmp_path, "timer", 12)
    examples = {(r["outcome"], r["access"]): r["episode"] for r in reversed(list(run.rows()))}
    assert len(examples) > 2
    assert relay("report", tmp_path, "--episode", "test-5-FB") == 0
    page = view(run)
    assert set(menu(page, "episode")) >= {"test-5-FB", *examples.values()}
    assert page.input_value("#episode") == "test-5-FB"
    assert f"{len(menu(page, 'episode'))} of the run's 12 episodes" in page.inner_text("#embedded")
    page.select_option("#group", "FB")
    *_, others = page.text_content("#others pre").partition("--episode ")
    wanted = [row["episode"] for row in run.rows() if row["access"] == "FB"]
    assert sorted({*menu(page, "episode"), *others.split()}) == sorted(wanted)
    lacking = others.split()[0]
    page.goto(page.url.replace("test-5-FB", lacking))
    page.wait_for_selector(f"#matches:has-text('lacks {lacking}')")
    assert page.is_hidden("#stage") and page.input_value("#episode") == lacking
    # The hint works from any folder, and keeps the episode that was asked for before.
    hint = page.inner_text("#matches").partition("reload: relay ")[2].splitlines()[0]
    monkeypatch.chdir("/")
    assert relay(*shlex.split(hint)) == 0
    page.reload()
    page.wait_for_selector("#stage:visible")
    assert page.input_value("#episode") == lacking and "test-5-FB" in menu(page, "episode")
    for link, said in (("episode=nowhere", "no episode nowhere"), ("a=x", "no condition x")):
        page.evaluate("link => location.hash = link", f"episode={lacking}&{link}")
        page.wait_for_selector(f"#matches:has-text('{said}')")
    page.evaluate("location.hash = 'episode=test-5-FB&group=TB'")
    page.wait_for_selector("#episode:has-text('test-5-FB: outside the filter')")
    assert page.input_value("#episode") == "test-5-FB"
    assert relay("report", tmp_path, "--episode", "test-4-FB", "--episode", "test-3-TB") == 0
    assert menu(view(run), "episode")[:2] == ["test-4-FB", "test-3-TB"]
    assert relay("report", tmp_path, "--episode", "test-5-fb") == 2
    assert "test-5-FB" in capsys.readouterr().err


def test_a_page_stops_at_its_budget_but_for_the_episodes_asked_for(talk, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_STEPS", 1)
    for wanted, count in (([], 1), (["test-1-TB", "test-1-FB"], 2)):
        assert len(viewing.replays(*talk[:2], wanted)["episodes"]) == count


@pytest.mark.parametrize(
    "change", [{"return": 5.0}, {"outcome": "timeout"}, {"actions": [[0] * 3]}]
)
def test_a_row_that_its_world_does_not_repeat_is_never_shown(tmp_path, capsys, change):
    run = played(tmp_path)
    first, second = run.rows()
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(first | change)}\n{json.dumps(second)}\n")
    episodes = episodes_of(run.options, 2)
    assert [one["name"] for one in viewing.replays(run, episodes)["episodes"]] == ["test-0-FB"]
    assert "test-0-TB" in capsys.readouterr().err
    with pytest.raises(InputError, match="do not replay"):
        viewing.replays(run, episodes, ["test-0-TB"])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Stored runs of a tiny model. Their pictures are blank, as drawing is most of the time."""
    folder, blank = tmp_path_factory.mktemp("stored"), Image.new("RGB", (1100, 300), "white")
    for file in (Path(__file__).parents[1] / "released").glob("*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extractall(folder, filter="data")
    listings = [json.loads(file.read_text()) for file in folder.glob("runs*.json")]

    @cache
    def reported(name):
        run = Run.read(folder / ChainMap(*listings)[name]["folder"])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Figure, "savefig", lambda self, path, **_: blank.save(path, "png"))
            patch.setattr(viewing, "MAX_STEPS", 1)
            patch.setattr(opening, "_shortcuts", lambda *_: None)
            return run, publish(run)

    return reported


def test_every_frame_of_a_prompt_is_shown_with_the_reply(view, stored):
    run, report = stored("replies")
    row, page = next(run.rows()), view(run)
    last = row["decisions"][-1]
    page.fill("#step", str(last["step"]))
    # The model's own memory is the reference.
    agent = agents.load(str(run.path.parents[1] / "tiny"))
    memory = agent.start("holder_0")
    for number in range(last["step"] + 1):
        seen = world_at(report.episodes[0], row, number).view("holder_0")
        [memory] = agent.observe([memory], [seen])
    assert page.locator("#words-a .frames canvas").count() == len(memory) == 2
    for number, seen in enumerate(agent.views_in(memory), 1):
        shown = pixels(page, f"#words-a figure:nth-child({number}) canvas")
        assert np.array_equal(shown, seen.pixels(SIZE))
    assert page.text_content("#words-a .reply") == last["reply"]


def test_a_chain_of_thought_is_shown_as_it_was_written(view, stored):
    run, _ = stored("scaffold")
    page, decision = view(run), next(run.rows())["decisions"][0]
    page.fill("#step", str(decision["step"]))
    assert page.text_content("#words-a .reasoning") == decision["reasoning"] != ""


def test_a_game_names_its_agent_and_each_role_has_its_own_return(view, stored):
    run, report = stored("taste")
    page, row = view(run), next(run.rows())
    assert page.inner_text("#side-a .name") == "A: random (under test)"
    assert "none" not in page.locator("td, dt").all_inner_texts()
    assert not {"layout", "edit", "probe"} & set(page.locator("dt").all_inner_texts())
    cards = report.episodes[0].start().deal.hand.cards
    picks = [f"{'AB'[pick]}: {cards[pick]}" for pick in row["actions"][0]]
    assert f'answers "{picks[0]}"' in page.inner_text("#now-a")
    assert f"judge_0's move: {picks[1]}." in page.inner_text("#now-a")
    assert row["return"] == 0 and "return 0 for guesser_0" in page.inner_text("#side-a .result")
    page.select_option("#role", "judge_0")  # it keeps to its taste, and is paid 1 for that
    page.keyboard.press("e")
    assert "mismatch for guesser_0, return +1 for judge_0" in page.inner_text("#side-a .result")
    assert "judge_0's return so far: +1" in page.inner_text("#now-a")
    assert "keeps only the moves" in page.inner_text("#words-a")


@pytest.mark.parametrize(
    ("name", "model", "begins"),
    [
        ("card", "tiny", "No, "),
        ("signal", "tiny", "No, "),
        ("stories", "llama", ""),
        ("probe", "tiny", "No, "),
        ("routing", "tiny", "This run cannot tell. "),
        ("das-routing", "wired.py:routed", "Yes. "),
        ("taste", "random", "No, "),
    ],
)
def test_the_first_screen_has_the_question_the_answer_and_the_doubt(
    view, stored, name, model, begins
):
    run, _ = stored(name)
    for width in (1280, 390):
        page = view(run, width=width)
        assert model in page.inner_text("h1") and page.inner_text("h1").endswith("?")
        assert page.inner_text(".answer").startswith(begins)
        assert page.inner_text(".doubt").startswith("Main reason for doubt: ")
        box = page.locator(".doubt").bounding_box()
        assert box["y"] + box["height"] <= 800


APART = """all => all.filter(span => span.getBoundingClientRect().left
    < span.closest("td").getBoundingClientRect().left + 100).length"""
HIDDEN = """all => all.filter(box => box.scrollWidth > box.clientWidth + 1)
    .map(box => box.parentNode.innerText.slice(0, 60))"""


@pytest.mark.parametrize(
    ("name", "terms", "asked"),
    [
        ("card", {"TB", "FB", "base", "counter", "margin", "M"}, "release its lever now?"),
        ("signal", {"Subject", "ToM-1", "TOCS", "SSS", "add"}, "opens a box"),
        ("stories", {"twin", "twin accuracy", "probe"}, "two endings"),
    ],
)
def test_a_models_page_explains_itself_in_the_dark_on_a_phone_and_in_print(
    view, stored, name, terms, asked
):
    run, report = stored(name)
    page = view(run, color_scheme="dark")
    assert page.inner_text("h1") == report.question != ""
    assert page.inner_text(".answer") == report.answer != ""
    assert page.locator("header img").count() == 1 and asked in page.inner_text("body")
    explained = page.locator("dt").all_inner_texts()
    assert terms <= set(explained) and len(set(explained)) == len(explained)
    assert [block.title for block in report.blocks if not block.note] == []
    style = "[getComputedStyle(document.body).color, getComputedStyle(document.body).background]"
    ink, paper = (int(re.search(r"\d+", colour)[0]) for colour in page.evaluate(style))
    assert ink > 200 and paper < 50

    tables = [block for block in report.blocks if isinstance(block, Table)]
    links = page.eval_on_selector_all(
        "a[download$=csv]", "all => all.map(a => [a.download, a.href])"
    )
    for table, (file, address) in zip(tables, links, strict=True):
        data = base64.b64decode(address.partition(",")[2])
        assert data == (run.path / "tables" / file).read_bytes()
        lines = list(csv.DictReader(io.StringIO(data.decode())))
        for line, row in zip(lines, table.rows, strict=True):
            for column, cell in zip(table.columns, row, strict=True):
                if isinstance(cell, Number) and cell.value is not None:
                    [written] = (line[key] for key in (column, f"{column} (%)") if key in line)
                    assert float(written) in (
                        pytest.approx(cell.value * scale, 1e-4) for scale in (1, cell.scale)
                    )

    page = view(run, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.eval_on_selector_all(".scroll:has(table), #viewer pre", HIDDEN) == []
    assert page.locator(".wide td span").count() > 0  # each interval stays in its value's column
    assert page.eval_on_selector_all(".wide td span", APART) == 0
    points = page.locator("header img").bounding_box()["width"] / report.blocks[0].inches / 72
    assert 7 * points > 10  # pixels, for the figure's letters
    page = view(run, width=700, media="print", color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert int(re.search(r"\d+", page.evaluate(style)[0])[0]) < 50
