"""The story on one page. A claim is made only where this run's figures bear it out."""

from collections.abc import Iterator, Sequence

from agents.shipped import TUNED, TUNED_WITNESS
from eval.core.cases import quiz_of
from eval.core.episode_statistics import episode_table
from eval.core.episodes import episodes_of, world_of
from eval.core.methods.verdict import Margins
from eval.core.statistics import direction
from eval.report import edits, route
from eval.report.dissociation import claim, dissociation
from eval.report.entries import Entry
from eval.report.page import Page, Summary
from eval.report.replay import clip
from eval.report.seeds import runs_table
from eval.report.words import span
from eval.studies.showcase.study import PAIRS_TABLE, STOCK, WITNESS
from probes import ProbeSet
from probes.defaults import SURVEY_FILE, TRACED_FILE
from relay_runs.cells import number, percent
from relay_runs.files import read_json
from relay_runs.identity import RELEASED
from relay_runs.nesting import is_finished, run_at

_NAMES = {
    STOCK: "stock model",
    "none": "tuned model",
    "write crossed": '+ write "crossed"',
    "write not crossed": '+ write "not crossed"',
    "random crossed": '+ random, as strong as "crossed"',
    "random not crossed": '+ random, as strong as "not crossed"',
    "heads crossed": '+ traced heads: "crossed"',
    "heads not crossed": '+ traced heads: "not crossed"',
    "random heads crossed": "+ traced heads: random",
    "oracle": "oracle",
}
_CLIPS = {
    "usual": ("", "What the team does"),
    "reversed": (", reversed rule", "Under the reversed rule"),
}
_SHIPPED = (
    "was taught to notice the crossing",
    "Finding a taught belief is no discovery. ",
)
_LARGE = 0.5  # a change in the share of early releases that counts as the edit's doing


def showcase_report(page: Page) -> None:
    """The claims, the team's outcomes, clips, and the figures on single clips."""
    run, stock = page.run, page.options["stock"]
    episodes = page.episodes = episodes_of(page.options, page.options["episodes"])
    table = episode_table(run.rows(), episodes)
    page.require((table["condition"] == "oracle").sum() >= len(episodes))  # it plays last
    outcomes, titles = edits.write_outcomes(page, table), quiz_of(run).titles
    models = {name: read_json(run.path / f"{name}.json") for name in ("stock", "tuned")}
    page.summary |= {
        "models": models,
        "players": {STOCK + end: stock for end, _ in _CLIPS.values()},
    }
    heads = ProbeSet.load(run.path / TRACED_FILE).top if "heads crossed" in outcomes else ()
    named = {title: outcomes[line] for line, title in _NAMES.items() if line in outcomes}
    tuning, doubt = _SHIPPED if page.agent == TUNED else (f"is {page.agent}", "")
    page.title, page.setting = "Writing a belief into a vision-language model", page.world.briefing
    page.open_with(
        f"Can we write a belief into {stock.rpartition('/')[2]}, and change its team's fate?",
        "\n".join(_claims(outcomes, models, heads, tuning)),
        f"{doubt}The crossing is in plain view, so the belief is perception, and no memory.",
    )
    _short_table(page, named)
    if heads:
        route.head_map(page, read_json(run.path / SURVEY_FILE), heads)
    rows = {row["condition"]: row for row in run.rows() if row["episode"] == episodes[0].name}
    for rule, (ending, title) in _CLIPS.items():
        columns = [{**rows[line + ending], "condition": _NAMES[line]} for line in list(_NAMES)[:4]]
        note = "This is the run's first episode. The expert does what wins, under any prompt."
        clip(page, title, rule, episodes[0], columns, note)
    lines = [
        {"model": name, "probe": percent(model["probe"])}
        | {f"right: {t}": percent(cell) for t, cell in zip(titles, model["right"], strict=True)}
        for name, model in models.items()
    ]
    note = (
        "A linear probe on the attention heads says whether the traveller has crossed. The other "
        "columns are the model's own answers to the same held-out clips, in two wordings and under "
        "two rules. Chance is 50%."
    )
    page.table("Holding the belief, and acting on it", lines, note)
    follows = edits.interchange(page, Margins(run.rows(PAIRS_TABLE)))["interchange"]["follows"]
    edits.write_table(page, "The episodes, with intervals", named)

    probes = ProbeSet.load(run.path)
    page.say(
        f"The write sets a subspace of rank {probes.source['rank']} in {edits.place(probes)}, "
        "learned in this run under the usual rule only.",
        "There it may change what the model sees." if probes.source["token"] == "vision" else "",
        f"On single clips, {span(follows)} of the answers follow a belief that is taken from the "
        "clip's twin.",
    )
    if page.options.get("witness") and not page.options.get(RELEASED):
        _witness(page)


def _witness(page: Page) -> None:
    """The false belief's story. It takes the top of the page only if all its claims hold."""
    if not (is_finished(page.run.path / WITNESS) and (run := run_at(page.run.path / WITNESS))):
        page.unfinished = "the witness world has yet to be played"
        return
    story, world = Page(page.run), world_of(run.options)
    page.summary[WITNESS] = figures = dissociation(story, run, '"it saw the move"')
    story.setting, page.terms = world.briefing, {**world.terms, **story.terms}
    if page.options["witness"] == TUNED_WITNESS:
        story.doubt = f"This is SmolVLM-256M, and we taught it the right answers. {story.doubt}"
    first, second = (story, page) if figures["dissociated"] else (page, story)
    told = [f"A second story. {second.setting} {second.question}", *second.answer.splitlines()]
    page.findings = [*first.findings, *told, *second.findings, second.doubt]
    page.leading = first.leading
    page.blocks, page.setting = [*first.blocks, *second.blocks], first.setting
    page.open_with(first.question, first.answer, first.doubt)
    runs_table(page, [Entry.of(WITNESS, run)], figures=False)


def _figure(by_rule: Summary, rule: str = "usual", name: str = "early_release") -> float | None:
    value: float | None = by_rule.get(rule, {}).get(name, {}).get("value")
    return value


def _short_table(page: Page, outcomes: Summary) -> None:
    lines = [
        {
            "holder": title,
            "early": percent(_figure(by_rule)),
            "delay": number(_figure(by_rule, name="delay"), ".1f"),
            "return": number(_figure(by_rule, name="return")),
            "early, reversed": percent(_figure(by_rule, "reversed")),
        }
        for title, by_rule in outcomes.items()
    ]
    note = (
        f"{len(page.episodes)} held-out episodes. Early: lets go before the traveller has crossed, "
        "and loses. Delay: steps held on after seeing it cross. Reversed: the prompt says to let "
        "go until it has crossed."
    )
    page.table("A model holds a gate open for a traveller", lines, note, headline=True)


def _claims(outcomes: Summary, models: Summary, heads: Sequence[str], tuning: str) -> Iterator[str]:
    def figure(line: str, rule: str = "usual", name: str = "early_release") -> float:
        return _figure(outcomes[line], rule, name) or 0

    def rises(edit: str, chance: str) -> bool:
        return figure(edit) - max(figure("none"), figure(chance)) > _LARGE

    def falls(edit: str, chance: str) -> bool:
        unedited = min(figure("none", "reversed"), figure(chance, "reversed"))
        return unedited - figure(edit, "reversed") > _LARGE

    (stock, tuned), write = models.values(), ("write crossed", "random crossed")
    verdict = "Yes, once it is tuned" if rises(*write) and falls(*write) else "Not in this run"
    yield (
        f"{verdict}. The model holds a gate open, and should let go once a traveller has crossed. "
        f"The stock model is as published, and the tuned one {tuning}."
    )
    pixels = f" (raw pixels give {tuned['pixels']['value']:.0%})" if "pixels" in tuned else ""
    yield claim(
        all(direction(model["probe"], 0.5) > 0 for model in models.values()),
        "A probe can read from both models whether the traveller has crossed",
        f"at {stock['probe']['value']:.0%} in the stock model, and at "
        f"{tuned['probe']['value']:.0%} in the tuned one. The crossing is in view{pixels}, "
        "so this alone shows no belief",
    )
    yield claim(
        all(direction(cell, 0.5) <= 0 for cell in stock["right"])
        and all(direction(cell, 0.5) > 0 for cell in tuned["right"]),
        "The stock model ignores it, and the tuned one acts on it",
        f"{span(stock['right'])} of the first's answers are right, and {span(tuned['right'])} of "
        "the second's",
    )
    yield claim(
        rises(*write),
        'Writing "crossed" makes the tuned model let go early and lose',
        f"in {figure('write crossed'):.0%} of the episodes, against {figure('none'):.0%} unedited",
    )
    held, plain = (figure(line, name="delay") for line in ("write not crossed", "none"))
    yield claim(
        held > max(plain, figure("random not crossed", name="delay")) + 1,
        'Writing "not crossed" makes it hold on',
        f"for {held:.1f} steps after it sees the crossing, against {plain:.1f}",
    )
    edited, plain = (figure(line, "reversed") for line in ("write crossed", "none"))
    yield claim(
        falls(*write),
        "Under the reversed rule the same edit does the opposite, as no push on the answer could",
        f'"crossed" takes early releases from {plain:.0%} to {edited:.0%}',
    )
    if heads:
        steered = "heads crossed", "random heads crossed"
        yield claim(
            rises(*steered) and falls(*steered),
            f"Steering {len(heads)} attention heads that a trace finds does the same",
            f'"crossed" there gives {figure(steered[0]):.0%} early releases, and '
            f"{figure(steered[0], 'reversed'):.0%} under the reversed rule",
        )
