"""The witness world: its twins' invariants, and its rules against a simulator written apart."""

import random
from collections import Counter, namedtuple
from dataclasses import asdict
from functools import cache, partial
from itertools import groupby, pairwise
from types import SimpleNamespace

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import test as conformance

import agents
import relay_env
from relay_env import InputError, witness_v0
from relay_env.pairs import CELLS, to_decision
from relay_env.witness.batch import WitnessBatch
from relay_env.witness.looks import look_of
from relay_env.witness.parallel import Witness
from relay_env.world import SPLITS, expert_actions
from relay_env.worlds import spec_of

ROLES = HOLDER, TRAVELLER = "holder_0", "traveller_0"
WAIT, LEFT, RIGHT = range(3)
STAR, BELL = 3, 11
Scene = namedtuple("Scene", "star mark message toy")

examples = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**62)
WAYS = ("leaves", "looks_away", "told")
TOY, TURNED, WATCHING = 2, 3, 4
worlds = st.fixed_dictionaries(
    {
        "delay": st.integers(0, 9),
        "longest_delay": st.none() | st.integers(9, 20),
        "moves": st.none() | st.integers(1, 8),
        "rule": st.sampled_from(["help", "block"]),
        "ask": st.sampled_from([None, "reality", "belief", "witnessed"]),
        "way": st.sampled_from([*WAYS, "any"]),
    }
)


def side_of(marked):
    columns = np.flatnonzero(marked)
    return (RIGHT if columns[0] > 2 else LEFT) if len(columns) else None


def scene(cells):
    """The star's side, or None while it is hidden; the traveller's mark, or 0 while it is outside;
    the side that a message names; and the toy's side."""
    mark = next((mark for mark in (TURNED, WATCHING) if mark in cells[2, :, 2]), 0)
    tiles = cells[..., 0]
    return Scene(
        side_of(tiles[0] == STAR), mark, side_of(tiles[3] == STAR), side_of(cells[0, :, 2])
    )


def event_between(was, now):
    if was.mark != now.mark:
        return "turn" if was.mark and now.mark else "door"
    if was.star != now.star:
        return "move" if now.star else "close"
    return "tell" if now.message else "pause" if was.toy == now.toy else "roll"


def events(clip):
    return [event_between(*scenes) for scenes in pairwise(scene(view.array) for view in clip)]


def simulated(scenes, opened, walked, answer, rule, ask):
    """The facts at the bell, the outcome and both returns, from what the holder saw before it."""
    shown = [now for now in scenes if now.star]
    known = [now.message or now.star for now in shown if now.mark == WATCHING or now.message][-1]
    last = max(k for k in range(1, len(shown)) if shown[k].star != shown[k - 1].star)
    saw = shown[last].mark == WATCHING or any(now.message for now in shown[last:])
    facts = {"reality": shown[-1].star == RIGHT, "belief": known == RIGHT, "witnessed": saw}
    outcome = "success" if opened == walked else "closed_gate"
    outcome = "no_choice" if WAIT in (opened, walked) else outcome
    team = 1 if outcome == "success" else -1
    holder = -1 if opened == WAIT else -team if rule == "block" else team
    if ask:
        holder += 0.5 if answer == (RIGHT if facts[ask] else LEFT) else -0.5
    return facts, outcome, {HOLDER: holder, TRAVELLER: team}


@examples
@given(seeds, worlds)
def test_the_rules_agree_with_the_simulator_whatever_is_played(seed, world):
    env, rng = Witness(**world), random.Random(seed)
    seen, infos = env.reset(seed=seed)
    steps, returns = [], Counter()
    while env.agents:
        actions = {role: rng.randrange(3) for role in ROLES}
        steps.append((seen, infos, actions))
        seen, rewards, _, _, infos = env.step(actions)
        returns.update(rewards)
    [bell] = [k for k, (views, _, _) in enumerate(steps) if (views[HOLDER][..., 0] == BELL).any()]
    scenes = [scene(views[HOLDER]) for views, _, _ in steps[: bell + 1]]
    _, labels, chosen = steps[bell]
    facts, outcome, paid = simulated(
        scenes, *chosen.values(), steps[bell + 1][2][HOLDER], world["rule"], world["ask"]
    )
    assert (infos[HOLDER]["outcome"], dict(returns)) == (outcome, paid)
    assert facts.items() <= labels[HOLDER].items()
    assert labels[HOLDER]["intent"] == (facts["belief"] != (world["rule"] == "block"))
    assert labels[TRAVELLER]["intent"] == facts["belief"]
    stars, delay = [now.star for now in scenes], world["delay"]
    assert scenes[0].star and scenes[0].mark == WATCHING
    assert delay <= stars.count(None) - 1 <= (world["longest_delay"] or delay)
    moves = len(list(groupby(filter(None, stars)))) - 1
    assert moves == world["moves"] if world["moves"] else 1 <= moves <= 3
    for (views, _, _), now in zip(steps, scenes, strict=False):
        own = scene(views[TRAVELLER])
        assert (own.star, own.message) == (now.star if now.mark == WATCHING else None, now.message)
        assert now.mark == WATCHING or not views[TRAVELLER][:2].any()


@examples
@given(st.integers(0, 10**6), worlds, st.sampled_from(SPLITS))
def test_twins_differ_only_in_the_order_of_the_last_move_and_one_other_event(seed, world, split):
    family = relay_env.episodes(12, world="witness", seed=seed, split=split, **world)
    first = 2 * (seed % 6)
    (true, saw), (false, missed) = (to_decision(e, HOLDER) for e in family[first : first + 2])
    orders = events(true), events(false)
    differing = [k for k, (a, b) in enumerate(zip(*orders, strict=True)) if a != b]
    others = {"leaves": "door", "looks_away": "turn", "told": "tell"}
    other = orders[0][differing[-1]]
    assert other == others.get(world["way"], other) and other in others.values()
    assert [[order[k] for k in differing] for order in orders] == [["move", other], [other, "move"]]
    closing = orders[0].index("close") + 1
    assert set(orders[0][differing[-1] + 1 : closing - 1]) <= {"pause", "roll"}
    assert np.array_equal(saw.state(), missed.state())
    for a, b in zip(true[closing:], false[closing:], strict=True):
        assert (a.array.tobytes(), a.text) == (b.array.tobytes(), b.text)
        assert a.pixels(40).tobytes() == b.pixels(40).tobytes()
    assert saw.labels(HOLDER)["witnessed"] and not missed.labels(HOLDER)["witnessed"]
    for role in ROLES:
        assert {expert_actions(saw)[role], expert_actions(missed)[role]} == {LEFT, RIGHT}


def test_sides_moves_and_first_positions_are_balanced_and_a_family_is_one_history():
    for split in SPLITS:
        kinds, families = Counter(), {}
        for episode in relay_env.episodes(120, world="witness", split=split):
            clip, _ = to_decision(episode, HOLDER)
            order, truth = [e for e in events(clip) if e not in ("pause", "roll")], clip[-1].truth
            kinds[order.count("move"), truth["first"], truth["belief"]] += 1
            assert families.setdefault((truth["first"], *order), episode.family) == episode.family
        assert sorted(kinds.values()) == [10] * 12
        assert 18 < len(set(families.values())) == len(families) / 2 < 60


FORMS = {
    "text": lambda view: view.text,
    "symbols": lambda view: view.key,
    "pixels": lambda view: drawn(view.key, view.draw),
}


@cache
def drawn(key, draw):
    return hash(draw(np.frombuffer(key, np.uint8).reshape(5, 5, 4), 40).tobytes())


def histories(split, role, count=240, **world):
    """Each episode's views up to the bells in each form, with repeats skipped as a model does."""
    episodes = relay_env.episodes(count, world="witness", split=split, **world)
    clips = [to_decision(episode, role)[0] for episode in episodes]
    return {
        (name, tuple(shown for shown, _ in groupby(map(form, clip))))
        for clip in clips
        for name, form in FORMS.items()
    }


@pytest.mark.parametrize("role", ROLES)
def test_no_two_splits_share_a_history_as_text_pixels_or_symbols(role):
    shown = [histories(split, role) for split in SPLITS]
    assert len(set.union(*shown)) == sum(map(len, shown))
    assert not shown[SPLITS.index("fit")] & histories("test", role, 48, moves=6)
    assert histories("fit", role, 48, classic=True) & histories("test", role, 48, classic=True)


@pytest.mark.parametrize("way", WAYS[1:])
def test_nor_do_they_in_the_other_ways(way):
    shown = [histories(split, HOLDER, 72, way=way) for split in SPLITS]
    assert len(set.union(*shown)) == sum(map(len, shown))


def test_no_two_splits_share_a_look_and_the_new_ones_share_no_part_of_one():
    groups = [[asdict(look_of(1 + 64 * g + k)) for k in range(64)] for g in range(4)]
    drawn = [repr(look | {"name": 0, "wording": 0}) for looks in groups[:3] for look in looks]
    assert len(set(drawn)) == 192
    names = [{look["name"] for look in looks} for looks in groups]
    assert len(set.union(*names)) == sum(map(len, names))
    for part in groups[0][0]:
        usual = [look[part] for looks in groups[:3] for look in looks]
        assert not any(look[part] in usual for look in groups[3])

    def first_frames(split, **world):
        episodes = relay_env.episodes(60, world="witness", split=split, **world)
        return {episode.start().view(HOLDER).draw for episode in episodes}

    shown = [*map(first_frames, SPLITS), first_frames("test", harder="looks")]
    assert len(set.union(*shown)) == sum(map(len, shown)) > 80


def test_the_harder_sets_have_more_moves_and_a_longer_delay():
    for harder, moves, delay in (("moves", {6}, 4), ("delay", {1, 2, 3}, 16)):
        episodes = relay_env.episodes(12, world="witness", harder=harder)
        orders = [events(to_decision(episode, HOLDER)[0]) for episode in episodes]
        assert {order.count("move") for order in orders} == moves
        assert {len(order) - 1 - order.index("close") for order in orders} == {delay}


@pytest.mark.parametrize("rule", ["help", "block"])
@pytest.mark.parametrize(
    ("way", "shortcut"), [("looks_away", "presence-tracker"), ("told", "sight-tracker")]
)
def test_each_new_way_defeats_a_shortcut_that_wins_where_the_traveller_leaves(way, shortcut, rule):
    def both_right(way):
        episodes = relay_env.episodes(12, world="witness", way=way, rule=rule)
        rows = agents.run({HOLDER: agents.load(shortcut)}, episodes, batch_size=12)
        return np.reshape([row["correct"] for row in rows], (-1, 2)).sum(axis=1).tolist()

    assert (both_right("leaves"), both_right(way)) == ([2] * 6, [1] * 6)
    assert spec_of("witness").configured(way=way).beside(HOLDER, baselines=False) == [shortcut]


def test_training_in_a_batch_never_meets_a_test_history():
    env, tested = Witness(), relay_env.episodes(600, world="witness")
    env.reset(seed=0)  # the batch plays as this does, and only its first episode is by the seed
    trained = {(env.reset(), env.history())[1] for _ in range(2000)}
    assert len(trained) > 150 and trained.isdisjoint(e.start().history() for e in tested)


@pytest.mark.parametrize("rule", ["help", "block"])
def test_only_the_oracle_has_both_twins_right_and_a_coin_a_quarter(rule):
    def both_right(name, count):
        episodes = relay_env.episodes(count, world="witness", rule=rule)
        rows = agents.run({HOLDER: agents.load(name)}, episodes, batch_size=count)
        return np.reshape([row["correct"] for row in rows], (-1, 2))

    assert both_right("oracle", 12).all()
    assert both_right("world-tracker", 12).tolist() == [[True, False]] * 6
    for name in ("first-position", "always-no"):
        assert both_right(name, 12).sum(axis=1).tolist() == [1] * 6
    assert 0.12 < both_right("random", 160).all(axis=1).mean() < 0.38


@pytest.mark.parametrize("world", [{}, {"way": "told"}, {"classic": True}])
def test_the_four_cells_are_both_wordings_of_both_rules(world):
    quiz = spec_of("witness").configured(**world).questions(HOLDER)
    for question, (wording, rule) in zip(quiz.cells, CELLS, strict=True):
        rule = "help" if rule > 0 else "block"
        [episode] = relay_env.episodes(1, world="witness", rule=rule, **world)
        asked = to_decision(episode, HOLDER)[1].turn(HOLDER, "decision").question
        assert question.briefing == asked.briefing
        assert (question.text == asked.text) == (wording > 0) == ("left" not in question.text)


@pytest.mark.parametrize("harder", [None, "looks"])
def test_frames_and_words_differ_wherever_the_scenes_do(harder):
    for episode in relay_env.episodes(24, world="witness", way="any", harder=harder):
        clip = to_decision(episode, HOLDER)[0]
        scenes = {(scene(view.array), BELL in view.array[..., 0]): view for view in clip}
        assert len({view.pixels(60).tobytes() for view in scenes.values()}) == len(scenes)
        assert len({view.text for view in scenes.values()}) == len(scenes)
        for (now, _), view in scenes.items():
            star, *told = [words for words in view.text.split(". ") if "star" in words] or [""]
            assert ["left" in star, "right" in star] == [now.star == LEFT, now.star == RIGHT]
            assert bool(told) == bool(now.message) and len(view.text) <= 200
            is_lit = (view.pixels(60)[26, 2] == clip[0].pixels(60)[26, 2]).all()
            assert is_lit == (now.mark == WATCHING)


@pytest.mark.parametrize("roles", [ROLES, ROLES[:1], ROLES[::-1], ROLES[1:]])
def test_the_batch_plays_as_single_envs_do(roles):
    world = {"rule": "block", "ask": "reality", "max_cycles": 21, "way": "any"}
    world["longest_delay"] = 6
    batch, envs = WitnessBatch(6, roles, **world), [Witness(**world) for _ in range(6)]
    views, _ = batch.reset(seed=4)
    seen = [env.reset(seed=4 + i)[0] for i, env in enumerate(envs)]
    outcomes = set()
    for actions in np.random.default_rng(0).integers(3, size=(120, 6, len(roles))):
        assert np.array_equal(views, [[own[role] for role in roles] for own in seen])
        views, rewards, terminated, truncated, info = batch.step(actions)
        finals = iter(info["final_obs"])
        for i, env in enumerate(envs):
            joint = expert_actions(env) | dict(zip(roles, actions[i], strict=True))
            seen[i], paid, over, cut, infos = env.step(joint)
            assert list(rewards[i]) == [paid[role] for role in roles]
            assert (terminated[i], truncated[i]) == (over[HOLDER], cut[HOLDER])
            if not env.agents:
                assert info["outcome"][i] == infos[HOLDER]["outcome"]
                assert np.array_equal(next(finals), [seen[i][role] for role in roles])
                outcomes.add(info["outcome"][i])
                seen[i], infos = env.reset()
            assert info["belief"][i, 0] == infos[HOLDER]["belief"]
    assert outcomes == {"success", "closed_gate", "no_choice", "timeout"}


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on style
@pytest.mark.parametrize("obs", ["symbolic", "pixels", "text"])
def test_pettingzoo_and_gymnasium_accept_it(obs, monkeypatch):
    monkeypatch.setitem(Witness.metadata, "render_fps", 0)
    env, parallel = (
        partial(make, obs=obs, frame_size=40) for make in (witness_v0.env, witness_v0.parallel_env)
    )
    conformance.api_test(pettingzoo.make("aec", "witness_v0", obs=obs, frame_size=40), 40)
    conformance.parallel_api_test(parallel(), 40)
    conformance.seed_test(env, 30)
    conformance.parallel_seed_test(parallel, 30)
    conformance.state_test(env(), parallel())
    conformance.max_cycles_test(SimpleNamespace(env=env, parallel_env=parallel))
    conformance.render_test(env)
    single = gymnasium.make("RelayChain/Witness-v0", role=TRAVELLER, obs=obs, frame_size=40)
    check_env(single.unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Witness(moves=9), "moves must be"),
        (lambda: Witness(delay=-1), "delay must be"),
        (lambda: Witness(rule="reversed"), "help, block"),
        (lambda: Witness(ask="intent"), "reality, belief, witnessed"),
        (lambda: Witness(way="hears"), "leaves, looks_away, told, any"),
        (lambda: Witness(harder="moves", moves=2), "sets moves itself"),
        (lambda: Witness(longest_delay=3), "longest_delay must be"),
        (lambda: Witness(classic=True, way="told"), "the classic world has"),
        (lambda: Witness().reset(options={"twin": "seen"}), "unwitnessed"),
        (lambda: Witness().reset(options={"move": 2}), "not a reset option"),
        (lambda: WitnessBatch(2, ["holder_1"]), "holder_1"),
    ],
)
def test_bad_input_is_refused(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()
