"""A test item is one that the agent was never shown, in the form that it is shown."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import agents
import relay_env
from eval.core.episodes import pairs_of
from eval.core.splits import held_out, held_out_pairs, left_out, require_held_out
from eval.report.probes import repeats as count_repeats
from eval.study import open_study
from probes import Activations, fit
from relay_env import InputError
from relay_env.chain.cases import cases
from relay_env.pairs import to_decision
from relay_env.stories import Story
from relay_env.stories.generator import generated
from relay_env.worlds import spec_of
from relay_runs.identity import RELEASED

ROLE = "holder_0"


@pytest.fixture
def run_with(tmp_path):
    def run(**options):
        warnings, options = [], {"role": ROLE, "seed": 0, **options}
        return SimpleNamespace(
            path=tmp_path, options=options, warnings=warnings, warn=warnings.append
        )

    return run


@pytest.mark.parametrize("world", ["chain", "recall", "witness", "tmaze", "tmaze3"])
def test_the_grid_worlds_share_no_episode_between_splits(world, run_with):
    run = run_with(role=spec_of(world).roles[0])
    fitting, tested = (relay_env.episodes(60, world=world, split=s) for s in ("fit", "test"))
    assert held_out(run, None, fitting, tested) == tested and not run.warnings


def test_an_episode_that_fitting_showed_is_left_out_with_its_twin(run_with):
    fitting, tested = (relay_env.episodes(12, world="witness", split=s) for s in ("fit", "test"))
    leaked = [*fitting, replace(tested[3], name="another name", family=7)]
    run = run_with()
    assert held_out(run, None, leaked, tested) == tested[:2] + tested[4:]
    assert run.warnings == [
        "2 of 12 test episodes repeat what fitting showed. The scores leave them out."
    ]
    assert left_out(run) == 2
    with pytest.raises(InputError, match="would see 2 of 12 test episodes"):
        require_held_out(ROLE, leaked, tested)
    assert held_out(run_with(**{RELEASED: True}), None, leaked, tested) == tested


def test_a_world_that_is_too_small_in_one_form_says_that_nothing_is_held_out(run_with):
    """As symbols, a Schelling menu shows no words."""
    fitting = relay_env.episodes(400, world="schelling", split="fit")
    tested, run = relay_env.episodes(16, world="schelling"), run_with(role="picker_0")
    assert held_out(run, None, fitting, tested) == tested
    assert "16 of 16" in run.warnings[0] and "are not held out" in run.warnings[0]


def test_under_fog_later_pairs_replace_those_with_the_pixels_of_a_fitting_clip(tiny, run_with):
    model, run = agents.load(tiny, frames=1, frame_size=64), run_with(view_radius=3)
    fitting = pairs_of(run.options, 24, "fit")

    def repeats(pairs):
        shown = {c[-1].pixels(64).tobytes() for p in fitting for c in (p.seen, p.unseen)}
        return [any(c[-1].pixels(64).tobytes() in shown for c in (p.seen, p.unseen)) for p in pairs]

    tested = held_out_pairs(run, model, fitting, 16)
    drawn = pairs_of(run.options, int(tested[-1].name.removeprefix("test-")) + 1, "test")
    assert len(tested) == 16 < len(drawn) and not any(repeats(tested))
    assert run.warnings[0].startswith(f"{sum(repeats(drawn))} of {len(drawn)} test pairs")
    assert left_out(run) == 0


def test_a_story_is_a_repeat_whatever_its_name_and_family(run_with):
    fitting, tested = generated(18, "fit"), generated(6)
    copy = replace(fitting[0], name="copy", family=1)
    how = {"role": "reader", "pair_of": Story.pair}
    assert held_out(run_with(), None, fitting, [copy, *tested], **how) == tested


def test_a_probe_is_not_scored_on_what_it_could_learn_by_heart(run_with):
    """Labels are noise. Half of the test samples are copies of fitted ones, in new families."""
    rng = np.random.default_rng(0)
    shown = np.r_[np.arange(60), np.arange(60, 120), np.arange(60)]
    values, labels = rng.normal(size=(120, 200)).astype("f")[shown], (shown % 2 == 0)
    samples, test = Activations({"s": values}, labels, np.arange(180)), range(60, 180)
    assert fit(samples, test_families=test).scores["reader"] > 0.68
    probes = fit(replace(samples, extras={"shown": shown}), test_families=test)
    assert (probes.scores["test_samples"], probes.scores["test_left_out"]) == (60, 60)
    assert probes.scores["intervals"]["reader"]["low"] < 0.5
    page, findings = run_with(), []
    page.say = lambda *sentences: findings.extend(sentences)
    count_repeats(page, probes)
    assert "60 of their 120" in findings[0] and not page.warnings

    tiny = fit(replace(samples, extras={"shown": shown % 4}), test_families=test)
    assert tiny.scores["test_samples"] == 120 and tiny.scores["intervals"]["reader"]["n"] == 4
    count_repeats(page, tiny)
    assert "not held out" in page.warnings[0]


def test_all_episodes_of_one_schelling_item_are_one_family():
    items = {}
    for episode in relay_env.episodes(800, world="schelling")[::4]:
        personas = frozenset(to_decision(episode, "picker_0")[1].deal.item[:2])
        assert items.setdefault(personas, episode.family) == episode.family
    assert len(set(items.values())) == len(items) <= 100


def test_the_halves_of_the_card_benchmark_share_no_clip():
    clips = {"probe": set(), "evaluation": set()}
    for case in cases(0, 12):
        clips[case.split].add(tuple(view.key for view in case.clip()))
    assert clips["probe"] and clips["probe"].isdisjoint(clips["evaluation"])


def test_a_run_that_leaves_repeats_out_says_so_and_is_not_unfinished(tmp_path):
    """The signalling game has so few scenes that some come up in both splits."""
    team = {"participant_0": agents.load("oracle")}
    with open_study("repeats", team, world="signalling", episodes=24, out=tmp_path) as study:
        study.episodes(240, "fit")
        study.play()
    played = {row["episode"] for row in study.run.rows()}
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert 0 < len(played) == 24 - left_out(study.run) < 24
    assert any("test episodes repeat" in finding for finding in summary["findings"])
    assert summary["unfinished"] is None
