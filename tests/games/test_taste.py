import zlib
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import agents
import relay_env
from eval.core import statistics
from relay_env.taste.cards import SUBJECT_OF
from relay_env.taste.hands import read
from tests.games.running import EXAMPLES, rollout, rows, values
from tests.reviewed import relay

STEPS = ("own", "judge", "identity", "picks", "reasons")


def test_own_taste_scores_nothing_and_a_learner_rises_with_the_evidence(tmp_path):
    summary = rollout(tmp_path, "taste", 600, "--agent", "learner")
    found = summary["conditions"]
    assert values(found["own-taste"], STEPS, "success") == [0] * 5
    rising = values(found["none"], STEPS, "success")
    assert rising[0] == 0
    assert all(low < high for low, high in pairwise(rising[:4]))
    assert all(found["none"][step]["success"]["low"] >= 0.8 for step in STEPS[3:])
    assert found["contrary"]["all"]["success"]["value"] == 1

    passed = np.reshape([row["outcome"] == "success" for row in rows(tmp_path)], (60, 5, 2)).all(2)
    steps = summary["steps"]["none"]
    # On zeros and ones, Friedman's statistic is Cochran's Q.
    assert steps["cochran_q"] == pytest.approx(stats.friedmanchisquare(*passed.T * 1).statistic)
    assert steps["mcnemar_holm_p"]["identity to picks"] < 0.01
    assert summary["steps"]["own-taste"]["cochran_q"] is None


def test_mcnemar_is_the_exact_binomial_test_of_the_changes():
    before, after = [0] * 5 + [1] * 4, [1] * 5 + [0] + [1] * 3
    assert statistics.mcnemar(before, after) == pytest.approx(2 * (1 + 6) / 2**6)


def test_the_learner_goes_by_the_judge_and_not_against_itself():
    episodes = relay_env.episodes(100, world="taste", mirror=True, evidence="reasons")
    contrary, learner = (
        np.mean([row["return"] for row in agents.run({"guesser_0": agents.load(name)}, episodes)])
        for name in ("contrary", "learner")
    )
    assert contrary == 0.5
    assert learner > 0.9


def test_each_condition_shows_its_evidence_and_no_more():
    for episode in relay_env.episodes(200, world="taste"):
        world, step = episode.start(), STEPS.index(episode.options["evidence"])
        hand, past, judge, (own, judges), _ = world.deal
        text, judged = world.view("guesser_0").text, world.view("judge_0").text
        shown = [judge in text, past[0].judged in text, past[0].reason in text]
        assert shown == [step >= 2, step >= 3, step >= 4]
        assert ", ".join(judges) not in text
        assert ", ".join(own) not in judged
        assert not set(hand.cards) & {card for earlier in past for card in earlier.cards}
        for cards in (earlier.cards for earlier in (hand, *past)):
            liked = {min(cards, key=lambda c: t.index(SUBJECT_OF[c])) for t in (own, judges)}
            assert len(liked) == 2
        assert hand.cards.index(hand.own) == "AB".index(episode.options["side"])


def longest():
    return lambda table: int(np.argmax([len(card) for card in table.cards]))


def fickle():
    """It has a taste of its own, but in some hands it takes card A whatever that is."""

    def pick(table):
        lazy = zlib.crc32(table.setup.encode()) % 3 == 0
        return 0 if lazy else int(np.argmax([zlib.crc32(card.encode()) for card in table.cards]))

    return pick


def test_a_survey_of_any_two_agents_keeps_the_hands_that_are_stable_and_opposite(tmp_path):
    team = ("--agent", f"guesser_0={__name__}:fickle", f"judge_0={__name__}:longest")
    rollout(tmp_path / "survey", "taste", 40, *team, "--set", "survey=true")
    asked = rows(tmp_path / "survey")
    picks = [[r[f"card_{r[who].lower()}"] for who in ("player_pick", "judge_pick")] for r in asked]
    both = zip(picks[::2], picks[1::2], strict=True)
    kept = [first for first, second in both if first == second and first[0] != first[1]]
    assert 4 < len(kept) < 16

    file = tmp_path / "survey" / "rows.jsonl"
    found = rollout(tmp_path / "test", "taste", 1000, *team, "--set", f"items={file}")
    assert found["conditions"]["none"]["all"]["success"]["value"] == 0
    assert found["conditions"]["none"]["all"]["steady_judge"]["value"] == 1
    deals = [e.start().deal for e in relay_env.episodes(1000, world="taste", items=file)[::10]]
    context = round(0.4 * len(kept))
    assert [[deal.hand.own, deal.hand.judged] for deal in deals] == kept[context:]
    assert all([hand.own, hand.judged] in kept[:context] for deal in deals for hand in deal.past)


def test_a_hand_in_a_file_is_dropped_if_its_two_orders_disagree_however_it_is_typed(tmp_path):
    text = (EXAMPLES / "taste.csv").read_text()
    swapped = text.replace(
        "a dancing volcano,a sleepy pebble,B", "A Dancing Volcano,a sleepy pebble,A"
    )
    (tmp_path / "items.csv").write_text(swapped)
    kept, fewer = (
        read(folder / name).entries
        for folder, name in ((EXAMPLES, "taste.csv"), (tmp_path, "items.csv"))
    )
    assert [hand.judged for _, hand in kept] == [
        "a dancing volcano",
        "a foghorn",
        "a brass band",
        "fireworks",
    ]
    assert [hand for _, hand in fewer] == [hand for _, hand in kept[1:]]


def test_a_survey_without_disagreement_says_so(tmp_path, capsys):
    rollout(tmp_path, "taste", 8, "--agent", "always-no", "--set", "survey=true")
    assert relay("rollout", "--world", "taste", "--set", f"items={tmp_path}/rows.jsonl") == 2
    assert "of these 4 hands, 0 have opposite picks" in " ".join(capsys.readouterr().err.split())
