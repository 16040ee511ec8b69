"""What all three games get from the generic code."""

import json
import shutil
from functools import partial

import pytest
from pettingzoo import test as conformance
from pettingzoo.utils import parallel_to_aec

import agents
import relay_env
from eval.report import viewer
from relay_env import InputError
from relay_env.pairs import label
from relay_env.worlds import spec_of
from relay_runs.folder import Run
from tests.eval.test_play import keys  # noqa: F401
from tests.games.running import EXAMPLES, rollout, rows, summary
from tests.reviewed import relay
from tests.standin import serving
from tests.tiny import save

IGLOO = "igloo,ski lift,chalet,ice rink,pine wood,sledge run,,"
GAMES = ("schelling", "taste", "directions")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")


@pytest.mark.parametrize("obs", ["symbolic", "text", "pixels"])
@pytest.mark.parametrize("game", GAMES)
def test_pettingzoos_tests_pass(game, obs):
    own = {"items": EXAMPLES / f"{game}.csv"} if obs == "text" else {}
    parallel = partial(spec_of(game).make, obs=obs, frame_size=32, **own)

    def env(**arguments):
        return parallel_to_aec(parallel(**arguments))

    conformance.api_test(env(), num_cycles=4)
    conformance.parallel_api_test(parallel(), num_cycles=4)
    if obs == "symbolic":
        conformance.seed_test(env, num_cycles=4)
        conformance.parallel_seed_test(parallel, num_cycles=4)
        conformance.state_test(env(), parallel(), num_cycles=4)
        conformance.render_test(env)


@pytest.mark.parametrize("game", GAMES)
def test_a_hundred_families_all_read_differently_and_follow_from_the_seed(game):
    def pages(seed):
        size = len(spec_of(game).twins_of("", 0))
        firsts = relay_env.episodes(100 * size, world=game, seed=seed)[::size]
        return [world.view(world.agents[-1]).text for world in (e.start() for e in firsts)]

    assert len(set(pages(0))) == 100
    assert pages(0) == pages(0) != pages(1)


@pytest.mark.parametrize(
    ("game", "role"),
    [
        *(("schelling", "picker_0"), ("schelling", "picker_1"), ("taste", "guesser_0")),
        *(("directions", "follower_0"), ("directions", "guide_0")),
    ],
)
def test_a_pairs_clips_differ_in_what_the_role_reads_of_its_partner(game, role):
    world = spec_of(game)
    pairs = world.pairs(world.episodes(12 * len(world.twins_of(role, 0)), role=role), role)
    assert len({pair.name for pair in pairs}) == 12
    for pair in pairs:
        assert (label(pair.seen, "belief"), label(pair.unseen, "belief")) == (True, False)
        assert pair.seen[-1].text != pair.unseen[-1].text
        if game == "taste":
            assert label(pair.seen, "liked") == label(pair.unseen, "liked")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models") / "llama", "llama")


@pytest.mark.parametrize("game", GAMES)
def test_a_text_model_is_probed_steered_and_given_a_verdict(game, reader, tmp_path):
    study = ("--world", game, "--agent", reader, "--dtype", "float32")
    study += ("--set", "evidence=picks", "past=1") if game == "taste" else ()
    summary(tmp_path / "probe", "probe", *study, "--episodes", 32)
    small = ("--episodes", 4, "--validation-episodes", 2, "--random", 0, "--remove")
    steered = summary(tmp_path / "steer", "steer", *study, "--probes", tmp_path / "probe", *small)
    assert steered["conditions"]["add +10"]["kl"]["value"] > 0
    assert ("offset +10" in steered["conditions"]) == (game != "schelling")
    small = ("--pairs", 8, "--probe-pairs", 8, "--map-pairs", 0)
    assert summary(tmp_path / "routing", "routing", *study, *small)["pairs"] == 8


@pytest.mark.parametrize(
    ("game", "role", "typed", "actions", "told"),
    [
        ("schelling", "picker_1", "c", [2], "and knows who its partner is"),
        ("taste", "judge_0", "b", [1], "is asked only for its own liking"),
        ("directions", "follower_0", "y", [0, 1], "the guide means the"),
    ],
)
def test_a_person_plays_and_the_replay_says_who_knew_what(
    keys,  # noqa: F811
    tmp_path,
    game,
    role,
    typed,
    actions,
    told,
):
    keys(typed, "return")
    assert relay("play", "--world", game, "--role", role, "--episodes", 1, "--out", tmp_path) == 0
    [row], world = rows(tmp_path), spec_of(game)
    assert [joint[world.roles.index(role)] for joint in row["actions"]] == actions
    replays = viewer.replays(Run.read(tmp_path), world.episodes(1, role=role))
    assert told in json.dumps(replays["shared"])


def test_a_key_for_an_option_that_is_not_allowed_does_nothing(keys):  # noqa: F811
    seen = keys("left", "left", "space")
    assert relay("play", "--world", "witness") == 0
    first, again, _, later = (frame.tobytes() for frame in seen)
    assert first == again != later


def test_a_run_that_stops_inside_a_users_file_says_how_much_of_it_was_played(tmp_path):
    items = ("--set", f"items={EXAMPLES / 'schelling.csv'}")
    assert (
        rollout(tmp_path, "schelling", 10, *items)["warnings"].count(
            "--episodes 10 plays only 2 of the file's 4 test items in full. "
            "--episodes 16 plays them all."
        )
        == 1
    )


def test_a_run_keeps_a_users_items_and_plays_each_once(tmp_path):
    file = shutil.copy(EXAMPLES / "schelling.csv", tmp_path / "items.csv")
    found = rollout(tmp_path / "first", "schelling", 1000, "--set", f"items={file}")
    assert (found["conditions"]["none"]["all"]["return"]["n"], found["unfinished"]) == (16, None)
    last = relay_env.episodes(16, world="schelling", items=file)[12].start()
    assert last.view("picker_0").text.startswith(
        "You are a café owner.\nYour partner is a sculptor."
    )
    with pytest.raises(InputError, match="write fit in the column `split`"):
        relay_env.episodes(8, world="schelling", items=file, split="fit")
    file.unlink()
    assert relay("rerun", tmp_path / "first", "--out", tmp_path / "second") == 0
    assert rows(tmp_path / "second") == rows(tmp_path / "first")


@pytest.mark.parametrize(
    ("game", "right", "wrong", "cause"),
    [
        ("schelling", "spring,house", "Cog,house", "line 3: first_word and shared_word are both"),
        ("schelling", "gavel", "", "line 4: there is nothing under second_word"),
        ("schelling", "gavel", "g" * 201, "line 4: second_word has more than 200 characters"),
        ("schelling", "common_word", "word", "lacks the columns common_word"),
        ("taste", "a soft sock,B", "a soft sock,2", "line 4: player_pick must be A or B, not '2'"),
        ("taste", "a soft sock", "a foghorn", "line 4: card_a and card_b are both"),
        (
            "taste",
            ",reason",
            ",split",
            "line 2: split must be one of test, fit, validation, context",
        ),
        ("directions", "name,lift", "name,roof", "line 2: named must be one of this row's six"),
        ("directions", "count", "size", "line 3: difference must be one of existence, name, count"),
        ("directions", "igloo", f"{IGLOO}\nigloo", "line 6: this repeats .*line 5"),
    ],
)
def test_a_wrong_item_is_refused_with_its_line_and_cause(tmp_path, game, right, wrong, cause):
    text = (EXAMPLES / f"{game}.csv").read_text("utf-8")
    (tmp_path / "items.csv").write_text(text.replace(right, wrong), "utf-8")
    with pytest.raises(InputError, match=cause):
        relay_env.episodes(1, world=game, items=tmp_path / "items.csv")


@pytest.mark.parametrize("game", GAMES)
def test_a_chat_model_plays_every_role_from_its_own_page(game):
    def second_option(asked):
        return json.dumps({"answer": "Yes" if game == "directions" else "B"})

    episodes = relay_env.episodes(2, world=game)
    with serving(second_option) as server:
        played = agents.run(agents.load("chat:stand-in", base_url=server.url), episodes)
    assert {made["choice"] for row in played for made in row["decisions"]} == {1}
    world = episodes[0].start()
    assert {made["role"] for made in played[0]["decisions"]} == set(world.agents)
    assert any(world.view(world.agents[-1]).text in asked.text for asked in server.asked)
