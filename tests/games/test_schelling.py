from collections import Counter

import agents
import relay_env
from tests.games.running import rollout, values

GROUPS = ("both", "one", "neither")


def test_reference_players_match_in_all_three_conditions(tmp_path):
    found = rollout(tmp_path, "schelling", 32, "--agent", "focal")["conditions"]
    assert values(found["none"], GROUPS, "success") == [1, 1, 1]
    assert values(found["none"], GROUPS, "right_pick") == [1, 1, 1]
    assert values(found["none"], GROUPS, "as_mutual") == [None, 0, None]
    assert values(found["egocentric"], GROUPS, "own_word") == [None, 1, 1]


def test_treating_private_knowledge_as_mutual_fails_just_where_it_is_one_sided(tmp_path):
    found = rollout(tmp_path, "schelling", 32, "--agent", "conflating")["conditions"]
    assert values(found["none"], GROUPS, "success") == [1, 0, 1]
    assert values(found["none"], GROUPS, "as_mutual") == [None, 1, None]


def test_the_right_word_is_the_stated_one_and_stands_equally_in_each_place():
    stated = {
        "both": "shared_word",
        "first": "second_word",
        "second": "first_word",
        "neither": "common_word",
    }
    episodes, places = relay_env.episodes(400, world="schelling"), Counter()
    for episode, row in zip(episodes, agents.run(agents.load("focal"), episodes), strict=True):
        world, knows, [[pick, _]] = episode.start(), episode.options["knows"], row["actions"]
        word = getattr(world.deal.item, stated[knows])
        assert f"{'ABCD'[pick]}: {word}" in world.view("picker_0").text.splitlines()
        places[knows, pick] += 1
    assert set(places.values()) == {25}


def test_two_players_that_always_pick_the_first_place_match_only_by_chance():
    rows = agents.run(agents.load("always-no"), relay_env.episodes(32, world="schelling"))
    assert sum(row["return"] for row in rows) == 8


def test_a_persona_is_shown_only_to_those_who_know_it():
    for episode in relay_env.episodes(200, world="schelling"):
        world = episode.start()
        for role, other, name in (("picker_0", 1, "first"), ("picker_1", 0, "second")):
            knows = episode.options["knows"] in ("both", name)
            assert (f"{world.deal.item[other]}." in world.view(role).text) == knows
            assert world.view(role).array[3::3].any() == knows


def test_no_pair_of_personas_is_in_two_splits():
    test, fit, validation = (
        {
            frozenset(episode.start().deal.item[:2])
            for episode in relay_env.episodes(3200, world="schelling", split=split)[::4]
        }
        for split in ("test", "fit", "validation")
    )
    assert len(test) == 100
    assert len(test | fit | validation) == len(test) + len(fit) + len(validation) == 200
