import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import agents
import relay_env
from relay_env.directions.maps import NOWHERE, Reference
from tests.games.running import EXAMPLES, rollout, rows, summary


def test_the_second_order_catches_more_and_earns_more(tmp_path):
    found = rollout(tmp_path, "directions", 600)["conditions"]
    second, first, always, never = (
        found[name]["all"]
        for name in ("second-order", "first-order", "always-clarify", "never-clarify")
    )
    for recall in ("caught", "caught_silent"):
        assert second[recall]["low"] > first[recall]["high"]
    for other in (first, always, never):
        assert second["return"]["low"] > (other["return"]["high"] or other["return"]["value"])
    assert always["f1"]["value"] == pytest.approx(2 / 3)
    both = zip(rows(tmp_path, "first-order"), rows(tmp_path, "second-order"), strict=True)
    assert all(with_labels["asked"] for without, with_labels in both if without["asked"])


def test_without_the_second_order_channel_the_two_followers_are_alike():
    episodes = relay_env.episodes(60, world="directions", second_order=False)
    first, second = (
        agents.run({"follower_0": agents.load(name)}, episodes)
        for name in ("first-order", "second-order")
    )
    assert first == second


def graded():
    """Its log-odds of asking depend on all that it sees."""
    return lambda chart: [0, np.dot(chart.symbols(), [-1, -0.4, 0.5, -0.2, 0.7, 2]) + 0.77]


def test_f1_and_calibration_agree_with_scikit_learn(tmp_path):
    found = rollout(tmp_path, "directions", 120, "--agent", f"follower_0={__name__}:graded")
    made = [row["decisions"][-1] for row in rows(tmp_path)]
    right, said, margin = (np.array([d[n] for d in made]) for n in ("label", "choice", "margin"))
    chance, figures = expit(margin), found["conditions"]["none"]["all"]
    bins = np.digitize(chance, np.arange(1, 10) / 10)
    gaps = [(bins == k).mean() * abs((chance - right)[bins == k].mean()) for k in set(bins)]
    assert {
        name: figures[name]["value"] for name in ("f1", "brier", "calibration")
    } == pytest.approx(
        {
            "f1": metrics.f1_score(right, said),
            "brier": metrics.brier_score_loss(right, chance),
            "calibration": sum(gaps),
        }
    )
    assert figures["warranted"]["value"] == pytest.approx(metrics.precision_score(right, said))
    assert figures["caught"]["value"] == pytest.approx(metrics.recall_score(right, said))


@pytest.mark.parametrize(
    ("labels", "silent", "friction"),
    [
        ((0, 0, 0, 0), False, 0),
        ((0, 1, 0, 1), True, 1),
        ((0, 1, 1, 1), False, 2 / 3),
        ((0, NOWHERE, NOWHERE, NOWHERE), False, 1 / 3),
        ((0, 0, 0, 4), False, 1 / 3),
    ],
)
def test_silence_and_friction_follow_from_the_four_labels(labels, silent, friction):
    assert (Reference(*labels).silent, Reference(*labels).friction) == (silent, friction)


def test_friction_pays_for_asking_and_leaves_the_pay_alone():
    episodes = relay_env.episodes(30, world="directions", friction=0.5)
    for name, sign in (("always-clarify", 1), ("never-clarify", -1)):
        for episode, row in zip(
            episodes, agents.run({"follower_0": agents.load(name)}, episodes), strict=True
        ):
            assert row["pay"] == (0.7 if sign > 0 else -1 if episode.options["diverges"] else 1)
            assert row["return"] == pytest.approx(row["pay"] + sign * 0.5 * row["friction"])


def test_labels_fit_the_maps_and_only_the_glimpse_of_the_other_map_is_shown():
    alike = 0
    episodes = relay_env.episodes(300, world="directions")
    for twins in zip(episodes[::2], episodes[1::2], strict=True):
        pages = set()
        for episode in twins:
            world = episode.start()
            world.step({"guide_0": 0, "follower_0": 0})
            (followers, guides), name = world.deal.maps, world.deal.name
            labels = world.labels("follower_0")
            assert followers != guides
            assert guides[labels["meant"]] == name
            assert labels["understood"] == [*followers, name].index(name)
            assert (labels["meant"] != labels["understood"]) == episode.options["diverges"]
            pages.add(world.view("follower_0").text)
            for number, role in enumerate(world.agents):
                other, maps = world.clone(), list(world.deal.maps)
                maps[1 - number] = ("secret",) * 6
                other._deal = world.deal._replace(maps=tuple(maps))
                assert other.view(role).text == world.view(role).text
        alike += len(pages) == 1
    assert alike  # some divergences give the follower no sign at all


def test_a_policy_trained_with_friction_asks_more(tmp_path):
    study = (EXAMPLES / "friction.yaml").read_text()
    for large, small in (
        ("120000", "8192"),
        ("600", "24"),
        ("0, 0.25, 1", "0, 9"),
        ("0, 1, 2", "0"),
    ):
        study = study.replace(large, small)
    (tmp_path / "study.yaml").write_text(study)
    found = summary(tmp_path / "grid", "run", tmp_path / "study.yaml")
    plain, rubbed = (line for line in found["variants"] if line["condition"] == "none")
    assert rubbed["asked"]["value"] > plain["asked"]["value"]
    assert all(
        0 < line[score]["value"] < 1
        for line in (plain, rubbed)
        for score in ("F1", "calibration error")
    )
    assert "a higher return need not mean better play" in found["warnings"][-1]
