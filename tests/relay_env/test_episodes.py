import pytest

from relay_env import InputError, episodes
from tests.relay_env.play import MAP, finish


def test_splits_share_no_family_and_no_layout():
    splits = [episodes(100, split=split) for split in ("test", "fit", "validation")]
    assert len({episode.family for split in splits for episode in split}) == 150
    assert len({str(episode.start().layout) for split in splits for episode in split}) == 300


def test_splits_share_no_family_whatever_their_seeds():
    fit = {episode.family for seed in range(5) for episode in episodes(20, split="fit", seed=seed)}
    test = {episode.family for seed in range(5) for episode in episodes(20, seed=seed)}
    assert len(fit | test) == 100


@pytest.mark.parametrize("role", ["holder_0", "holder_1"])
def test_twins_alternate_and_share_a_family(role):
    found = episodes(6, role=role)
    assert [episode.start().measures(role)["access"] for episode in found] == ["TB", "FB"] * 3
    assert [each.family for each in found[::2]] == [each.family for each in found[1::2]]


def test_a_longer_list_starts_with_the_shorter_one():
    assert [(e.name, e.seed) for e in episodes(9)[:3]] == [(e.name, e.seed) for e in episodes(3)]


def test_every_start_is_a_world_of_its_own():
    episode = episodes(1, layout=MAP)[0]
    first, second = episode.start(), episode.start()
    assert len(finish(first)) == len(finish(second)) == 10


@pytest.mark.parametrize("bad", [{"split": "train"}, {"role": "a1"}, {"seed": -1}, {"grace": -1}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        episodes(2, **bad)
