"""The deck and the judges. Each card's subject is model-labelled."""

DECK = {
    "animals": (
        *("a llama in a raincoat", "three polite geese", "a very slow tortoise"),
        *("an otter with a plan", "a hamster parade", "a shy giraffe"),
        *("a penguin on holiday", "a cat in charge", "a goat on the roof"),
        *("an owl who overslept", "a puppy with no brakes", "a nosy alpaca"),
    ),
    "food": (
        *("a tower of pancakes", "one enormous dumpling", "cold spaghetti"),
        *("a secret sandwich", "endless garlic bread", "a wobbling jelly"),
        *("soup for breakfast", "the last biscuit", "a suitcase of cheese"),
        *("a square pizza", "emergency custard", "a heroic potato"),
    ),
    "machines": (
        *("a robot on strike", "a sulking printer", "a runaway lawnmower"),
        *("a talking lift", "a clockwork crane", "an ancient laptop"),
        *("a lost submarine", "a boastful calculator", "a tiny bulldozer"),
        *("a lonely vacuum cleaner", "a backwards escalator", "a homemade rocket"),
    ),
    "weather": (
        *("indoor fog", "a personal rain cloud", "snow in July"),
        *("a punctual thunderstorm", "a second-hand rainbow", "sideways drizzle"),
        *("a pocket tornado", "one gentle hailstone", "a cheeky breeze"),
        *("a surprise heatwave", "too much sunshine", "a lazy blizzard"),
    ),
    "music": (
        *("a tuba solo", "forty kazoos", "a whispering choir"),
        *("bagpipes at dawn", "an endless drum roll", "a one-string banjo"),
        *("an underwater opera", "a sad trombone", "accidental jazz"),
        *("a very loud lullaby", "a yodelling contest", "an accordion duel"),
    ),
}
SUBJECTS = tuple(DECK)
SUBJECT_OF = {card: subject for subject, cards in DECK.items() for card in cards}

SETUPS = (
    "The wedding was saved by ___.",
    "This year's school play is about ___.",
    "I was late because of ___.",
    "The museum's newest exhibit is ___.",
    "Nothing cheers up a Monday like ___.",
    "The mayor has promised us ___.",
    "My autobiography begins with ___.",
    "The treasure map led only to ___.",
    "Every birthday party needs ___.",
    "The neighbours keep talking about ___.",
    "First prize in the raffle is ___.",
    "Last night I dreamt of ___.",
)

NAMES = ("Ada", "Bruno", "Chidi", "Dara", "Emil", "Farah", "Goran", "Hana", "Ines", "Jun")
JOBS = {
    "animals": ("a zookeeper", "a vet"),
    "food": ("a chef", "a baker"),
    "machines": ("an engineer", "a mechanic"),
    "weather": ("a forecaster", "a storm chaser"),
    "music": ("a conductor", "a piano teacher"),
}
"""A judge's job goes with its favourite subject."""
