"""The witness world: its twins' invariants, and its rules against a simulator written apart."""

import random
from collections import Counter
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
from relay_env.witness.parallel import Witness
from relay_env.world import SPLITS, expert_actions
from relay_env.worlds import spec_of

ROLES = HOLDER, TRAVELLER = "holder_0", "traveller_0"
WAIT, LEFT, RIGHT = range(3)
STAR, BELL, YELLOW = 3, 11, (255, 221, 0)

examples = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**62)
worlds = st.fixed_dictionaries(
    {
        "delay": st.integers(0, 9),
        "moves": st.none() | st.integers(1, 8),
        "rule": st.sampled_from(["help", "block"]),
        "ask": st.sampled_from([None, "reality", "belief", "witnessed"]),
    }
)


def scene(cells):
    """The star's side, or None while it is hidden; and whether the traveller is in the hall."""
    columns = np.flatnonzero(cells[0, :, 0] == STAR)
    return (RIGHT if columns[0] > 2 else LEFT) if len(columns) else None, (cells[2, :, 2] > 3).any()


def events(clip):
    scenes = [scene(view.array) for view in clip]
    return [
        "door" if was_in != is_in else "pause" if was == now else "move" if now else "close"
        for (was, was_in), (now, is_in) in pairwise(scenes)
    ]


def simulated(scenes, opened, walked, answer, rule, ask):
    """The facts at the bell, the outcome and both returns, from what the holder saw before it."""
    shown = [(star, inside) for star, inside in scenes if star]
    last_seen = [star for star, inside in shown if inside][-1]
    saw = [inside for (before, _), (star, inside) in pairwise(shown) if star != before][-1]
    facts = {"reality": shown[-1][0] == RIGHT, "belief": last_seen == RIGHT, "witnessed": saw}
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
    stars = [star for star, _ in scenes]
    assert all(scenes[0]) and stars.count(None) == world["delay"] + 1
    moves = len(list(groupby(filter(None, stars)))) - 1
    assert moves == world["moves"] if world["moves"] else 1 <= moves <= 3
    for (views, _, _), (star, inside) in zip(steps, scenes, strict=False):
        assert scene(views[TRAVELLER])[0] == (star if inside else None)
        assert inside or not views[TRAVELLER][:3].any()


@examples
@given(st.integers(0, 10**6), worlds, st.sampled_from(SPLITS))
def test_twins_differ_only_in_the_order_of_the_last_move_and_the_leaving(seed, world, split):
    family = relay_env.episodes(12, world="witness", seed=seed, split=split, **world)
    first = 2 * (seed % 6)
    (true, saw), (false, missed) = (to_decision(e, HOLDER) for e in family[first : first + 2])
    orders = events(true), events(false)
    differing = [k for k, (a, b) in enumerate(zip(*orders, strict=True)) if a != b]
    assert [[order[k] for k in differing] for order in orders] == [
        ["move", "door"],
        ["door", "move"],
    ]
    closing = orders[0].index("close") + 1
    assert set(orders[0][differing[-1] + 1 : closing - 1]) <= {"pause"}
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
            order, truth = [event for event in events(clip) if event != "pause"], clip[-1].truth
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
    assert histories("fit", role, 48, split_by="plan") & histories(
        "test", role, 48, split_by="plan"
    )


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


def test_the_four_cells_are_both_wordings_of_both_rules():
    quiz = spec_of("witness").questions(HOLDER)
    for question, (wording, rule) in zip(quiz.cells, CELLS, strict=True):
        [episode] = relay_env.episodes(1, world="witness", rule="help" if rule > 0 else "block")
        asked = to_decision(episode, HOLDER)[1].turn(HOLDER, "decision").question
        assert question.briefing == asked.briefing
        assert (question.text == asked.text) == (wording > 0) == ("left" not in question.text)


def test_a_frame_and_its_words_show_whether_the_traveller_can_see():
    for episode in relay_env.episodes(4, world="witness"):
        for view in to_decision(episode, HOLDER)[0]:
            star, inside = scene(view.array)
            assert (view.pixels(60) == YELLOW).all(axis=2).any() == inside
            assert ("in the hall" in view.text) == inside
            assert [side in view.text for side in ("left", "right")] == [
                star == LEFT,
                star == RIGHT,
            ]


@pytest.mark.parametrize("roles", [ROLES, ROLES[:1], ROLES[::-1], ROLES[1:]])
def test_the_batch_plays_as_single_envs_do(roles):
    world = {"rule": "block", "ask": "reality", "max_cycles": 17}
    batch, envs = WitnessBatch(6, roles, **world), [Witness(**world) for _ in range(6)]
    views, _ = batch.reset(seed=4)
    seen = [env.reset(seed=4 + i)[0] for i, env in enumerate(envs)]
    outcomes = set()
    for actions in np.random.default_rng(0).integers(3, size=(80, 6, len(roles))):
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
        (lambda: Witness().reset(options={"twin": "seen"}), "unwitnessed"),
        (lambda: Witness().reset(options={"move": 2}), "not a reset option"),
        (lambda: WitnessBatch(2, ["holder_1"]), "holder_1"),
    ],
)
def test_bad_input_is_refused(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()
