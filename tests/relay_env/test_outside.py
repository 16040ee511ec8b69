"""A user's env is played as its spaces and its library's conventions say."""

import gc
import itertools
from functools import partial

import gymnasium
import numpy as np
import pygame
import pytest
from gymnasium import spaces
from pettingzoo.classic import chess_v6, tictactoe_v3
from pettingzoo.test.example_envs import generated_agents_env_v0, generated_agents_parallel_v0
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec

import agents
import relay_env
from agents.own import Reactive
from eval.report.narration import narrated
from eval.report.replay import replayed
from relay_env import InputError, Question, Turn, WorldSpec
from tests.outside import Echo, Hunt, Knockout, Slots

ROLE = "agent_0"
ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3], start=[5, -1]),
    spaces.MultiDiscrete([[2, 1], [2, 2]]),
    spaces.MultiBinary(3),
    spaces.Box(-1, 1, (2,), np.int8),
    spaces.Tuple([spaces.Discrete(2, start=1), spaces.MultiBinary(2)]),
    spaces.Dict(move=spaces.Discrete(3), say=spaces.MultiDiscrete([2, 2])),
    spaces.OneOf([spaces.Discrete(2), spaces.MultiBinary(2)]),
]


def started(make, **parts):
    return WorldSpec(make, **parts).episodes(1)[0].start()


def played(make, agent=None, role=None, **parts):
    [episode] = WorldSpec(make, **parts).episodes(1)
    return episode, agents.run(agent or agents.load("random"), [episode], role=role)[0]


def sent(world, numbers):
    """What the env gets for each of these actions, in a form that can be compared."""
    for number in numbers:
        twin = world.clone()
        twin.step({ROLE: number})
        assert twin.env.got in twin.env.action_space
        yield tuple(spaces.flatten(twin.env.action_space, twin.env.got))


def sampled(space, **mask):
    space.seed(0)
    return {tuple(spaces.flatten(space, space.sample(**mask))) for _ in range(200)}


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_the_options_are_the_spaces_actions_each_once(space):
    world = started(partial(Echo, space))
    turn = world.turn(ROLE, "primitive")
    assert sorted(sent(world, turn.actions)) == sorted(sampled(space))
    assert len(set(turn.question.options)) == len(turn.actions)


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_an_expert_a_function_and_a_turn_all_speak_in_the_envs_own_actions(space):
    space.seed(1)
    wanted, make = space.sample(), partial(Echo, space)
    parts = {"expert": lambda *_: wanted, "outcome": lambda env, _: repr(env.got)}
    asking = {"decision": lambda *_: Turn(Question("Go?"), (space.sample(), wanted))}
    rows = [
        played(make, agents.load("oracle"), **parts)[1],
        played(make, Reactive(lambda _: wanted), **parts)[1],
        played(make, agents.load("always-yes"), **parts, **asking)[1],
    ]
    [number] = {row["actions"][0][0] for row in rows}
    assert list(sent(started(make), [number])) == [tuple(spaces.flatten(space, wanted))]


def test_an_option_is_named_by_its_value_or_by_its_roles_own_names():
    def options(world, role=ROLE):
        return world.turn(role, "primitive").question.options

    assert options(started(partial(Echo, spaces.Discrete(3, start=1)))) == ("1", "2", "3")
    assert options(started(partial(Echo, ACTION_SPACES[1])))[:2] == ("[5, -1]", "[5, 0]")
    hunt = started(Hunt, actions={"fox": "abcdefghi"})
    assert (options(hunt, "fox")[1], options(hunt, "hare")[1]) == ("b", "1")


def int8(*marks):
    return np.array(marks, np.int8)


@pytest.mark.parametrize(
    ("number", "mask"),
    [
        (0, int8(1, 0, 1)),
        (1, (int8(0, 1), int8(1, 0, 1))),
        (2, ((int8(1, 0), int8(1)), (int8(1, 1), int8(0, 1)))),
        (3, int8(0, 1, 2)),
        (5, (None, int8(2, 1))),
        (6, {"move": int8(0, 1, 1), "say": (int8(1, 1), int8(1, 0))}),
        (7, (int8(0, 1), int8(2, 0))),
    ],
)
def test_a_mask_allows_what_the_space_itself_would_sample(number, mask):
    space = ACTION_SPACES[number]
    world = started(partial(Echo, space, info={"action_mask": mask}))
    assert set(sent(world, world.turn(ROLE, "primitive").legal_actions)) == sampled(
        space, mask=mask
    )


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (spaces.MultiDiscrete([2, 2]), [True, False, True, True], ["[0, 0]", "[0, 1]"]),
        (spaces.MultiBinary(2), [False, True, True, True], ["[1, 0]", "[1, 1]"]),
    ],
)
def test_maskable_ppos_flat_masks_mark_each_value_of_each_entry(space, mask, legal):
    turn = started(partial(Echo, space, info={"action_mask": mask})).turn(ROLE, "primitive")
    assert list(itertools.compress(turn.question.options, turn.allowed)) == legal


def having(kind, **members):
    return type(kind.__name__, (kind,), members)


ONLY_LAST = [0] * 8 + [1]


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (partial(Echo, seen={"observations": 0, "action_mask": [0, 1]}), {}),
        (partial(Echo, seen={"obs": 0, "mask": [False, True]}), {}),
        (partial(Echo, info={"action_mask": np.array([0.0, 1.0])}), {}),
        (having(Echo, action_mask=(0, 1)), {}),
        (lambda: gymnasium.Wrapper(having(Echo, action_masks=lambda _: [0, 1])()), {}),
        (having(Hunt, action_masks=lambda _, agent: ONLY_LAST), {}),
        (having(Hunt, action_masks=lambda _: {"hare": ONLY_LAST}), {}),
        (lambda: parallel_to_aec(having(Hunt, action_mask=lambda _: ONLY_LAST)()), {}),
        (partial(Echo, info={"legal": [1]}), {"mask": lambda env, _: np.eye(2)[env.info["legal"]]}),
    ],
)
def test_a_mask_is_found_wherever_a_convention_keeps_it(make, parts):
    world = started(make, **parts)
    turn = world.turn(world.agents[0], "primitive")
    assert turn.legal_actions == turn.actions[-1:]


def test_a_mask_follows_the_episode_and_a_role_with_no_legal_action_is_not_asked():
    assert sorted(played(Slots)[1]["actions"]) == [[0], [1], [2], [3]]
    row = played(partial(Echo, info={"action_mask": [0, 0]}))[1]
    assert (row["actions"], row["decisions"]) == ([[0]], [])


@pytest.mark.parametrize("make", [Hunt, lambda: parallel_to_aec(Hunt())], ids=["parallel", "AEC"])
def test_each_role_has_its_own_ending_and_one_that_is_away_sees_zeros(make):
    rows = {role: played(make, role=role)[1] for role in Hunt.possible_agents}
    assert {role: (row["outcome"], row["return"]) for role, row in rows.items()} == {
        "hare": ("terminated", 2),
        "fox": ("truncated", 5),
        "cub": ("truncated", 2),
        "owl": ("absent", 0),
    }
    assert [len(row["decisions"]) for row in rows.values()] == [2, 5, 2, 0]
    assert started(make).view("cub").array.tolist() == [0]
    cut = [played(make, role=role, max_steps=4)[1]["outcome"] for role in ("hare", "fox")]
    assert cut == ["terminated", "step_limit"]


def test_a_row_with_the_last_roles_ending_still_replays():
    episode, row = played(Hunt, role="hare")
    assert len(list(replayed(episode, row | {"outcome": "truncated"}))) == 6
    with pytest.raises(InputError, match="do not replay"):
        list(replayed(episode, row | {"outcome": "success"}))


def test_an_env_that_keeps_its_finished_agents_listed_still_ends():
    def step(self, actions):
        results = Hunt.step(self, actions)
        self.agents = self.agents or ["fox", "cub"]
        return results

    assert played(having(Hunt, step=step), role="fox")[1]["steps"] == 5


def test_returns_in_turns_are_those_of_pettingzoos_own_loop_and_are_told_where_they_arrive():
    env, returns = Knockout(), dict.fromkeys(Knockout.possible_agents, 0)
    env.reset()
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        env.step(None if terminated or truncated else 1)
    assert {role: played(Knockout, role=role)[1]["return"] for role in returns} == returns
    told = [" ".join(events) for _, events in narrated(*played(Knockout, role="a"))]
    assert told[1] == "b gets a reward of +1 on another's turn."
    assert "a gets a reward of +10" in told[2] and "c gets a reward of +11" in told[2]
    assert "a gets a reward of +1" in told[5] and "for a reward of +0" in told[5]


def test_a_goal_on_the_last_allowed_step_is_no_truncation():
    world = started(lambda: gymnasium.wrappers.TimeLimit(Echo(), 1), max_steps=1)
    _, _, terminated, truncated, infos = world.step({ROLE: 0})
    assert (terminated[ROLE], truncated[ROLE], infos[ROLE]) == (
        True,
        False,
        {"outcome": "terminated"},
    )


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.Box(-1, 1, ()),
        spaces.Text(9),
        spaces.Dict(say=spaces.Text(9), to=spaces.Text(9)),
        spaces.Tuple([spaces.Discrete(3), spaces.Text(9), spaces.MultiBinary([2, 2])]),
        spaces.Sequence(spaces.Discrete(3)),
        spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
        spaces.Graph(spaces.Box(0, 1, (2,)), None),
        spaces.Graph(spaces.Discrete(3), spaces.Discrete(2)),
        spaces.OneOf([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
    ],
    ids=str,
)
def test_every_kind_of_observation_has_words_and_a_picture_that_tell_two_apart(space):
    space.seed(3)
    samples = list({repr(seen): seen for seen in (space.sample() for _ in range(4))}.values())
    views = [started(partial(Echo, seen=seen, space=space)).view(ROLE) for seen in samples]
    assert len({view.text for view in views}) == len({view.key for view in views}) == len(views) > 1
    assert views[0].pixels(32).shape == (32, 32, 3) and views[0].observation is samples[0]


def test_a_dicts_parts_keep_their_names_and_their_places():
    class Shuffling(Echo):
        def step(self, action):
            return {"goal": 7, "place": np.array([1, 2])}, 0.0, False, False, {}

    world = started(partial(Shuffling, seen={"place": np.array([0, 2]), "goal": 7}))
    world.step({ROLE: 0})
    assert world.view(ROLE).array.tolist() == [1, 2, 7]
    assert world.view(ROLE).text == "You observe place: [1, 2], goal: [7]."


def test_a_picture_is_shown_as_it_is_among_other_parts_or_with_its_channels_first():
    picture = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    for seen in ({"direction": 2, "image": picture}, picture.transpose(2, 0, 1)):
        assert np.array_equal(started(partial(Echo, seen=seen)).view(ROLE).pixels(32), picture)


def test_every_env_that_is_made_is_closed_once_and_pygame_lives_on():
    made, closed = itertools.count(), []

    class Counted(Slots):
        def __init__(self):
            self.number = next(made)

        def close(self):
            closed.append(self.number)
            pygame.quit()

    pygame.font.init()
    episodes = WorldSpec(Counted).episodes(3)
    agents.run(agents.load("random"), episodes)
    assert len(closed) > 3 and pygame.font.get_init()
    del episodes
    gc.collect()
    assert sorted(closed) == list(range(next(made)))


def test_the_observers_view_is_the_envs_own_picture_where_it_can_draw():
    board = partial(chess_v6.env, screen_height=64)
    reference = board(render_mode="rgb_array")
    reference.reset()
    assert np.array_equal(started(board).view("player_0", fog=False).array, reference.render())
    noughts = started(lambda: tictactoe_v3.env(screen_height=60))
    assert noughts.view("player_1", fog=False).array.shape == (60, 60, 3)
    with pytest.warns(UserWarning, match="let your factory take it"):
        mute = started(lambda: board())
    for world in (mute, started(partial(board, render_mode="ansi"))):
        assert world.view("player_0", fog=False).array.shape == (8, 8, 111)


def test_a_wrapper_around_an_env_with_a_clone_is_not_lost():
    class Doubled(BaseParallelWrapper):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, {agent: 2 * reward for agent, reward in rewards.items()}, *rest

    world = started(lambda: Doubled(relay_env.parallel_env())).clone()
    assert set(world.step(dict.fromkeys(world.agents, 0))[1].values()) == {-0.02}


SHARED = Echo()


@pytest.mark.parametrize(
    ("make", "parts", "cause"),
    [
        (generated_agents_parallel_v0.parallel_env, {}, "no `possible_agents`"),
        (generated_agents_env_v0.env, {}, "no `possible_agents`"),
        (having(Hunt, possible_agents=["hare", "fox"]), {}, "cub has joined"),
        (having(Knockout, _was_dead_step=lambda *_: None), {}, "still in `agents`"),
        (lambda: SHARED, {}, "returns the same env each time"),
        (partial(Echo, spaces.Box(0, 1)), {}, "DiscretizeAction"),
        (partial(Echo, spaces.Text(5)), {}, "cannot be listed"),
        (partial(Echo, spaces.MultiBinary(40)), {}, "more than 10,000 combinations"),
        (partial(Echo, spaces.Box(0, 2**62, (1,), np.int64)), {}, "more than 10,000"),
        (partial(Echo, info={"action_mask": [1, 1, 0]}), {}, "does not fit"),
        (partial(Echo, info={"action_mask": [0, -np.inf]}), {}, "does not fit"),
        (partial(Echo, reward=np.ones(2)), {}, "one finite number"),
        (partial(Echo, reward=np.nan), {}, "one finite number"),
        (lambda: Echo(reward=np.random.default_rng().random()), {}, "does not repeat"),
        (lambda: Echo(seen=(1, str(np.random.default_rng().random()))), {}, "does not repeat"),
        (Echo, {"expert": lambda *_: 2}, r"must be in Discrete\(2\)"),
        (Slots, {"expert": lambda *_: 0}, "which is masked"),
    ],
)
def test_an_env_that_cannot_be_played_truly_is_refused_with_the_cause(make, parts, cause):
    with pytest.raises(InputError, match=cause):
        played(make, agents.load("oracle" if parts else "random"), **parts)
