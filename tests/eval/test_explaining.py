"""What reports say in words: their answers, their terms, and the story of an episode."""

import re
from itertools import product

import gymnasium
import pytest

import agents
import relay_env
from agents import NO_EDIT, Condition
from eval.core.episode_statistics import episode_table, summarise
from eval.report.glossary import glossary
from eval.report.narration import narrated
from eval.report.opening import open_episodes
from eval.report.page import Page
from relay_env import Label, WorldSpec
from relay_env.worlds import spec_of
from relay_runs.folder import Run
from relay_runs.terms import Terms
from tests.reviewed import Talker


def stories(team, count=2, **world):
    """Each row, with the sentences of its episode by step."""
    episodes = relay_env.episodes(count, **world)
    team = {role: agents.load(name) for role, name in team.items()}
    for episode, row in zip(episodes, agents.run(team, episodes), strict=True):
        yield row, [" ".join(events) for _, events in narrated(episode, row)]


@pytest.mark.parametrize(
    ("team", "world", "outcome", "reason"),
    [
        ({"holder_0": "oracle"}, {}, "success", "The team wins"),
        ({"holder_0": "oracle", "holder_1": "always-yes"}, {}, "early_release", "holder_1 lost"),
        ({"holder_0": "always-yes"}, {}, "early_release", "holder_0 lost"),
        ({"traveller_0": "always-yes"}, {}, "closed_gate", "The traveller lost"),
        ({"holder_0": "always-no"}, {"grace": None}, "timeout", "holder_0 still held its lever"),
        ({"traveller_0": "always-no"}, {}, "timeout", "not crossed the first gate, though it was"),
        ({"holder_0": "always-yes"}, {"world": "recall"}, "early_release", "holder_0 lost"),
        ({"walker_0": "always-no"}, {"world": "tmaze", "kind": "cued", "recue": "absent"},
         "dead_end", "the end of the right arm, not the left arm"),
    ],
)  # fmt: skip
def test_the_last_sentence_says_who_ended_the_episode(team, world, outcome, reason):
    told = [steps[-1] for row, steps in stories(team, 4, **world) if row["outcome"] == outcome]
    assert told and all(reason in sentence for sentence in told)


def test_a_release_as_the_traveller_steps_out_of_the_gate_is_told_as_too_soon():
    [(timely, steps)] = stories({"holder_0": "oracle"}, 1)
    crossing = next(step for step, text in enumerate(steps) if "crosses the first gate" in text)
    waited = sum(decision["step"] < crossing - 1 for decision in timely["decisions"])
    [(row, steps)] = stories({"holder_0": f"timer:{waited}"}, 1)
    assert (row["outcome"], row["steps"]) == ("early_release", crossing)
    assert steps[-1] == (
        "holder_0 lets go too soon. holder_0 lost the episode, by letting go while the traveller "
        "was still stepping out of the first gate."
    )


# Words of a last step, each with what must then hold of the row, and otherwise must not.
CLAIMS = {
    "chain": {"The team wins": "success", "Time ran out": "timeout", "walking into": "closed_gate"},
    "recall": {"The team wins": "success", "holder_0 lost": "early_release"},
    "witness": {"and gets through": "success"},
    "tmaze": {"walker wins": "success", "walker lost": "dead_end", "Time ran out": "timeout"},
    "signalling": {"held the reward": "success", "was empty": "empty_box"},
    "schelling": {"so they win": "success", "so they lose": "mismatch"},
    "taste": {"so does the judge": "success"},
    "directions": {"reaches the place": "success", "goes astray": "astray"},
}


@pytest.mark.parametrize("world", CLAIMS)
def test_every_worlds_ending_is_told_truly_whichever_role_errs(world):
    roles, outcomes = spec_of(world).roles, set()
    for role, name in product(roles, ("oracle", "random", "always-yes")):
        for row, steps in stories({role: name}, 4, world=world):
            outcomes.add(row["outcome"])
            assert steps[-1].endswith(".") and not re.search(r"^ |  | [.,]", steps[-1])
            for words, outcome in CLAIMS[world].items():
                assert (words in steps[-1]) == (row["outcome"] == outcome)
            if world == "chain" and " lost the episode" in steps[-1]:
                assert f"{role.replace('traveller_0', 'traveller')} lost" in steps[-1]
    assert len(outcomes) > 1


@pytest.mark.parametrize("world", ["chain", "recall"])
def test_a_lever_that_springs_back_is_told_from_one_that_is_let_go(world):
    [(_, held)] = stories({"holder_0": "always-no"}, 1, world=world, grace=3)
    cause = "crosses the first gate" if world == "chain" else "The bell rings"
    [start] = (step for step, text in enumerate(held) if cause in text)
    assert "holder_0 has held on too long" in held[start + 3]
    assert "holder_0 lets go" not in "".join(held)
    [(row, timely)] = stories({"holder_0": "oracle"}, 1, world=world)
    assert "holder_0 lets go" in timely[row["decisions"][-1]["step"] + 1]


def test_every_step_of_the_signalling_game_is_told_and_slips_are_named():
    for slip in (0, 1):
        for row, steps in stories({"subject_0": "oracle"}, 8, world="signalling", slip=slip):
            assert all("Round" in text for text in steps[1:])
            assert ("slips" in "".join(steps)) == bool(slip)
            assert f"opened the {row['opened']} box" in steps[-1]
            assert ("was empty" in steps[-1]) == (row["side"] != row["opened"])
            assert ("Subject wins" in steps[-1]) == (row["return"] > 0)


def test_an_outside_env_is_told_by_its_labels_or_by_its_own_story():
    def told(**parts):
        world = WorldSpec(lambda: gymnasium.make("CartPole-v1"), actions=("left", "right"), **parts)
        [(row, steps)] = stories({world.roles[0]: "random"}, 1, world=world)
        return row, steps

    row, steps = told(
        labels={"over": Label("", lambda env, _: abs(env.unwrapped.state[2]) > 0.2095)}
    )
    assert not any(steps[:-1]) and "'over' becomes true" in steps[-1]
    assert f"chose '{('left', 'right')[row['actions'][-1][0]]}'" in steps[-1]

    def story(before, actions, after):
        yield "Faster." if after.unwrapped.state[1] > before.unwrapped.state[1] else "Slower."

    row, steps = told(story=story)
    assert steps[1:] == [("Slower.", "Faster.")[action] for [action] in row["actions"]]


@pytest.mark.parametrize(
    ("count", "push", "steps", "begins"),
    [
        (16, 3.0, None, "Yes: "),
        (4, 3.0, None, "No change was shown"),  # two families cannot show it
        (16, 0.1, None, "No change was shown"),
        (4, 3.0, range(900, 901), "This run cannot tell"),
    ],
)
def test_the_answer_claims_no_more_than_the_episodes_show(tmp_path, count, push, steps, begins):
    conditions = [
        Condition(
            f"add {sign:+}", offset=sign * push, role="holder_0", steps=steps,
            fields={"edit": "add", "alpha": sign},
        )
        for sign in (1, -1)
    ]  # fmt: skip
    batches = agents.runner.run_batches(
        {"holder_0": Talker("")}, relay_env.episodes(count), [NO_EDIT, *conditions],
        role=None, batch_size=count,
    )  # fmt: skip
    page, table = (
        Page(Run(tmp_path, {"command": "steer", "options": {}})),
        episode_table(next(batches)),
    )
    page.summary = summarise(table, page.world)
    open_episodes(page, table)
    assert page.answer.startswith(begins) and "p = 1" not in page.answer


@pytest.mark.parametrize(
    ("world", "able", "unable", "count"),
    [
        ("schelling", "focal", "conflating", 48),
        ("taste", "oracle", "own-taste", 100),
        ("directions", "oracle", "first-order", 60),
    ],
)
def test_a_game_asks_its_question_and_answers_it_either_way(tmp_path, world, able, unable, count):
    spec = spec_of(world)
    role, episodes = spec.roles[0], spec.episodes(count)
    rows = {
        name: agents.run({role: agents.load(name)}, episodes, [Condition(name)])
        for name in {able, *spec.beside(role, False)}
    }
    for name, begins in ((able, "Yes. "), (unable, "No, ")):
        options = {"world": world, "agent": name, "role": role}
        page = Page(Run(tmp_path, {"command": "rollout", "options": options}))
        rivals = [row for rival in spec.beside(role, False) for row in rows[rival]]
        table = episode_table([*({**row, "condition": "none"} for row in rows[name]), *rivals])
        page.summary = summarise(table, spec)
        open_episodes(page, table)
        assert page.question == spec.challenge.question.format(f"{name} as {role}")
        assert page.answer.startswith(begins) and page.doubt == spec.challenge.doubt


def test_a_word_is_defined_as_it_holds_in_this_world_and_study():
    """An oracle that knows more than its role sees wins where the role has no evidence."""
    for world in ("taste", "directions"):
        assert "from what that role has seen" not in glossary(spec_of(world))["oracle"]
    assert "swap" in glossary(command="surgery") and "swap" not in glossary(command="routing")
    assert "reality" in glossary(spec_of("witness")) and "reality" not in glossary()


def test_terms_are_explained_once_and_everyday_words_are_left_alone():
    names = ("family", "`add`", "TB-FB gap", "TB", "FB", "[low, high]", "T", "head", "`none`")
    assert set(names) <= glossary(spec_of("chain")).keys() and "TB" not in glossary(
        spec_of("tmaze")
    )
    terms = Terms(dict.fromkeys(names, "Plain.") | {"M": "Of a head."})

    def new(text):
        return [term for term, _ in terms.new([text])]

    assert new("None add to the T-maze's header") == []
    assert new("Families under 'add +10': the TB-FB gap in FB") == [
        "family",
        "add",
        "TB-FB gap",
        "FB",
    ]
    assert new("FB and TB, 0.5 [-0.1, +1]") == ["TB", "[low, high]"]
    assert new("M") == ["M", "head"]
    marked = Terms({"x<": '"><b>'}).marked("<i> x< &")
    assert marked == '&lt;i&gt; <abbr title="&#34;&gt;&lt;b&gt;">x&lt;</abbr> &amp;'
