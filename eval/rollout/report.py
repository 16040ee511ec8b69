"""The report of a run of episodes, in the words that its world declares."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eval.analysis.episodes import episode_table, summarise
from eval.reporting.figures import interval_plot, saved
from eval.reporting.replay import clip
from eval.setup.episodes import episodes_of, world_of
from eval.setup.teams import agent_name
from relay_env import Episode, WorldSpec
from relay_runs.cells import Cell, number, percent, signed
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Media, Report, Table

Conditions = Mapping[str, Mapping[str, Any]]

_CONTROLS = {
    "random": "'random' keeps the sites and norms of 'add'.",
    "other_sites": "'other sites' uses the probes of sites drawn from outside the top.",
    "offset": "'offset' adds to the answer's logit the edit's mean shift on validation prompts.",
}


def episode_report(run: Run, episodes: Sequence[Episode] | None = None) -> Report:
    """`episodes` are those that the run plays; by default, what its options give."""
    table, world = episode_table(run.rows()), world_of(run.options)
    if table.empty:
        raise NoResultsError(run)
    episodes = list(episodes or episodes_of(run.options, run.options["episodes"]))
    summary = summarise(table, world)
    conditions = summary["conditions"]
    groups = [name for name in world.groups if all(name in own for own in conditions.values())]
    report = Report(
        f"relay {run.config['command']}: {agent_name(run)} as {table['role'].iloc[0]}",
        list(_findings(summary, world)),
        [_outcomes(conditions, group, world) for group in groups or ["all"]],
        summary,
        episodes,
    )
    if (fewest := table["condition"].value_counts().min()) < len(episodes):
        report.unfinished = f"{fewest} of {len(episodes)} episodes"
    report.blocks += _clips(run, list(conditions), episodes[:2], world)
    if len(conditions) > 1:
        series = {
            group: [figures[group]["return"] for figures in conditions.values()]
            for group in groups or ["all"]
        }
        figure = interval_plot(list(conditions), series, "return, with 95% intervals")
        report.blocks.append(Media("Return by condition", saved(figure, run.path, "returns")))
        if "none" in conditions:
            report.blocks.append(_effects(conditions))
    return report


def measure_cells(figures: Mapping[str, Any], world: WorldSpec) -> dict[str, Cell]:
    """The return, then the world's measures and any other rates, by their titles."""
    cells: dict[str, Cell] = {"return": number(figures["return"])}
    for name in {**world.measures, **figures}:
        measure, figure = world.measures.get(name), figures.get(name)
        if figure and name != "return":
            style = {"shows_n": figure["n"] != figures["return"]["n"]}
            cells[measure.title if measure else name.replace("_", " ")] = (
                number(figure, measure.form, **style)
                if measure and measure.form
                else percent(figure, **style)
            )
    return cells


def _outcomes(conditions: Conditions, group: str, world: WorldSpec) -> Table:
    lines = [
        {"condition": name, **measure_cells(figures[group], world)}
        for name, figures in conditions.items()
    ]
    count = next(iter(conditions.values()))[group]["return"]["n"]
    note = (
        f"n = {count}, with 95% intervals. '-' means that no episode gave that figure."
        + "".join(
            f" {measure.title.capitalize()}: {measure.meaning}."
            for measure in world.measures.values()
        )
    )
    return Table.of(world.groups.get(group, "All episodes"), lines, note, headline=True)


def _effects(conditions: Conditions) -> Table:
    lines = [
        {
            "condition": name,
            "change in return": signed(own.get("change", {}).get("return")),
            "p (Wilcoxon, Holm)": number(own.get("change", {}).get("holm_p"), ".2g"),
            "margin shift": signed(own.get("margin_shift"), 3),
            "KL (nats)": number(own["kl"], ".3f"),
            "probability on the answers": percent(own["answer_mass"]),
        }
        for name, own in conditions.items()
    ]
    edits = {own["fields"].get("edit") for own in conditions.values()}
    notes = [
        "Each condition against no edit, paired by episode. The margin is the log-odds of the "
        "last option, and its shift is taken at the first decision, which all conditions share.",
        *(meaning for edit, meaning in _CONTROLS.items() if edit in edits),
    ]
    return Table.of("What each edit changed", lines, " ".join(notes))


def _findings(summary: Mapping[str, Any], world: WorldSpec) -> Iterator[str]:
    conditions = summary["conditions"]
    if plain := conditions.get("none"):
        outcomes = ", ".join(f"{n} {end.replace('_', ' ')}" for end, n in plain["outcomes"].items())
        yield f"With no edit the return is {number(plain['all']['return'])}; outcomes: {outcomes}."
    if "primary" in summary:
        yield _primary(summary)
    if "recovered" in conditions.get("bridge", {}):
        best, plainest = world.baselines
        returns = ", ".join(
            f"{name} {number(conditions[name]['all']['return'])}"
            for name in (plainest, "bridge", best)
        )
        yield (
            f"The bridge recovers {percent(conditions['bridge']['recovered'])} of the return "
            f"between {plainest} and the {best} ({returns}). It is a supervised add-on: it shows "
            "what acting on the belief is worth, and nothing of the model's own routing."
        )
    if replies := sum(own["replies"] for own in conditions.values()):
        unparsed = sum(own["unparsed"] for own in conditions.values())
        yield f"{unparsed} of {replies} replies could not be parsed, and took the safe action."


def _primary(summary: Mapping[str, Any]) -> str:
    primary, conditions = summary["primary"], summary["conditions"]
    text = (
        f"Primary contrast: '{primary['condition']}' against '{primary['against']}' changes the "
        f"return by {signed(primary['return'])} (Wilcoxon p = {primary['wilcoxon_p']:.2g})."
    )
    shifts = {name: own.get("margin_shift", {}).get("value") for name, own in conditions.items()}
    randoms = [shifts[n] for n, own in conditions.items() if own["fields"].get("edit") == "random"]
    if randoms and None not in randoms:
        text += (
            f" The two move the answer's margin by {signed(shifts[primary['condition']], 3)} and "
            f"{signed(shifts[primary['against']], 3)}; random directions move it by "
            f"{signed(min(randoms), 3)} to {signed(max(randoms), 3)}."
        )
    if offset := summary.get("primary_offset"):
        text += (
            " Between constant offsets on the answer of the same two sizes, the return changes by "
            f"{signed(offset['return'])}; they carry no belief."
        )
    return text


def _clips(
    run: Run, conditions: Sequence[str], episodes: Sequence[Episode], world: WorldSpec
) -> Iterator[Media]:
    """The run's first episodes, so that no clip is picked for how it turned out."""
    edited = ["bridge", *world.baselines[1:]] if "bridge" in conditions else conditions[:3]
    shown = list(dict.fromkeys(["none", *edited, world.baselines[0]]))
    names = {episode.name for episode in episodes}
    rows = {(r["episode"], r["condition"]): r for r in run.rows() if r["episode"] in names}
    for episode in episodes:
        if columns := [rows[episode.name, name] for name in shown if (episode.name, name) in rows]:
            note = "Clips are always the run's first episodes."
            yield clip(run, f"Episode {episode.name}", episode.name, episode, columns, note)
