"""The replay viewer, in a real browser."""

import base64
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import relay_env
from eval.reporting import viewer as viewing
from eval.setup.episodes import episodes_of
from relay_env import InputError
from relay_runs.page import save_report
from relay_runs.report import Report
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
        if not request.url.startswith("data:") and not request.url.endswith("report.html"):
            faults.append(request.url)

    def on_error(error):
        faults.append(error)

    def opened(run, episodes=None, width=1280):
        if episodes:
            save_report(run, Report("A run"), viewing.replays(run, episodes))
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto((run.path / "report.html").as_uri())
        tab.wait_for_selector("[data-ready]")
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
    assert "Ended: early release" in page.inner_text("#side-b .now")
    page.keyboard.press("d")
    said = page.inner_text("#side-b .now")
    assert "Answers Yes; the correct answer is No. Edited. Margin +1 for Yes. Probe -5." in said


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


def test_hostile_text_stays_text_and_fits_a_phone(view, tmp_path):
    episodes = [replace(relay_env.episodes(1)[0], name=HOSTILE + "w" * 200)]
    page = view(talked(tmp_path, episodes, HOSTILE + "w" * 200, HOSTILE), episodes, width=360)
    assert page.text_content("#words-b .reply") == f"reply {HOSTILE}" + "w" * 200
    assert page.text_content("#words-b .prompt") == f"ask {HOSTILE}" + "w" * 200
    assert (menu(page, "episode"), page.input_value("#b")) == ([episodes[0].name], HOSTILE)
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
    assert page.is_visible("#group") == ("access" in row)
    assert page.is_hidden("#side-b")


def test_a_large_run_says_what_it_embeds_and_replays_any_other(view, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(viewing, "FIRST", 1)
    monkeypatch.setattr(viewing, "MOST", 4)
    run = played(tmp_path, "timer", 12)
    examples = {(r["outcome"], r["access"]): r["episode"] for r in reversed(list(run.rows()))}
    assert len(examples) > 2
    assert relay("report", tmp_path, "--episode", "test-5-FB") == 0
    page = view(run)
    assert set(menu(page, "episode")) == {"test-5-FB", *examples.values()}
    assert page.input_value("#episode") == "test-5-FB"
    assert f"{len(menu(page, 'episode'))} of the run's 12 episodes" in page.inner_text("#embedded")
    assert "Among the others" in page.inner_text("#matches")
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
