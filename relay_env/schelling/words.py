"""The personas and their words, and the reader of a user's own. All links are model-labelled."""

import random
from itertools import combinations
from typing import Any, NamedTuple

from relay_env.items import Items, distinct, records_of

# Under each word that goes weakly with five personas: those personas, each with its own word.
_THEMES = {
    "heat": "baker dough, blacksmith anvil, potter clay, firefighter hose, candle-maker wick",
    "wave": "radio-host jingle, physicist quark, hairdresser shampoo, sailor mast, "
    "lifeguard whistle",
    "needle": "tailor hem, nurse bandage, tattooist ink, disc-jockey turntable, forester timber",
    "brush": "painter easel, dentist molar, archaeologist relic, stable-hand saddle, "
    "chimney-sweep soot",
    "scale": "pianist sonata, fishmonger haddock, mapmaker atlas, greengrocer cabbage, "
    "architect blueprint",
    "key": "hotel-clerk lobby, typist memo, jailer dungeon, singer lyric, codebreaker cipher",
    "net": "fisher trawler, tennis-player racket, acrobat trapeze, accountant ledger, "
    "insect-collector moth",
    "lens": "photographer portrait, astronomer comet, optician eyesight, biologist microbe, "
    "film-director screenplay",
    "rope": "climber summit, cowboy ranch, boxer knockout, bell-ringer belfry, deckhand porthole",
    "glove": "surgeon scalpel, gardener compost, goalkeeper penalty, beekeeper honey, "
    "welder blowtorch",
    "ladder": "roofer slate, librarian catalogue, fruit-picker orchard, window-cleaner squeegee, "
    "electrician fuse",
    "root": "mathematician theorem, herbalist tincture, linguist grammar, farmer tractor, "
    "family-historian ancestor",
    "chalk": "teacher homework, gymnast somersault, snooker-player cue, geologist boulder, "
    "street-artist mural",
    "mask": "actor monologue, diver snorkel, fencer sword, plasterer trowel, beautician manicure",
    "ticket": "bus-driver depot, traffic-warden parking, usher aisle, travel-agent brochure, "
    "fairground-worker carousel",
    "case": "lawyer verdict, detective clue, porter trolley, doctor diagnosis, violinist concerto",
    "board": "chess-player checkmate, carpenter sawdust, company-director shareholder, "
    "flight-attendant turbulence, cook saucepan",
    "track": "runner marathon, train-driver locomotive, music-producer album, hunter venison, "
    "jockey thoroughbred",
    "paper": "journalist headline, chemist molecule, decorator emulsion, postal-worker parcel, "
    "cashier till",
    "wheel": "cyclist pedal, mechanic spanner, croupier casino, cheesemaker cheddar, miller flour",
}
_COMMON = ("day", "thing", "year", "people", "idea", "week", "morning", "friend", "world", "life")
_SHARES = ("test", "fit", "test", "validation", "test", "fit")


class Item(NamedTuple):
    """Two personas and four words. The fields are the columns of a user's file."""

    first_persona: str
    second_persona: str
    first_word: str
    second_word: str
    shared_word: str
    common_word: str


def _persona(entry: str) -> tuple[str, str]:
    job, word = entry.split()
    return f"{'an' if job[0] in 'aeiou' else 'a'} {job.replace('-', ' ')}", word


_PAIRS = [
    (shared, pair)
    for shared, entries in _THEMES.items()
    for pair in combinations(map(_persona, entries.split(", ")), 2)
]


def generated(rng: random.Random, split: str) -> Item:
    """Half of the 200 pairs of personas are for testing, and no two splits share one."""
    own = [pair for k, pair in enumerate(_PAIRS) if _SHARES[k % len(_SHARES)] == split]
    shared, pair = rng.choice(own)
    (first, first_word), (second, second_word) = rng.sample(pair, 2)
    return Item(first, second, first_word, second_word, shared, rng.choice(_COMMON))


def read(source: Any) -> Items[Item]:
    """A user's items, from a file or from the rows that a run has kept."""
    records = records_of(source, Item._fields)
    for record in records:
        distinct(record, Item._fields[:2])
        distinct(record, Item._fields[2:])
    return Items.made(records, lambda record: Item(*(record[name] for name in Item._fields)))
