"""The report of a run of episodes, in the words that its world declares."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.core.episode_statistics import effect_sizes, episode_table, figures_of, summarise
from eval.core.episodes import episodes_of, world_of
from eval.core.teams import agent_name
from eval.core.unanswered import episode_warnings
from eval.report.caveats import TOO_SMALL, listed, noise_report
from eval.report.figures import interval_plot, outcome_bars, saved
from eval.report.grades import grades
from eval.report.opening import endings, opening
from eval.report.replay import clip
from eval.report.twins import lead_with_twins
from relay_env import Episode, Measure, WorldSpec
from relay_env.spec import Twins
from relay_runs.cells import Cell, number, percent, signed, text_of
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Media, Report, Table

Conditions = Mapping[str, Mapping[str, Any]]

_NEVER = "never applied"
_CONTROLS = {
    "random": "'random' keeps the sites and norms of 'add'.",
    "other_sites": "'other sites' uses the probes of sites drawn from outside the top.",
    "offset": "'offset' adds to the answer's logit the edit's mean shift on validation prompts.",
}


def episode_report(
    run: Run, episodes: Sequence[Episode] | None = None, baselines: bool = False
) -> Report:
    """`episodes` are those that the run plays, by default as its options say. With `baselines`,
    the run is finished only once the world's baselines have played them too."""
    episodes = list(episodes or episodes_of(run.options, run.options["episodes"]))
    table, world = episode_table(run.rows(), episodes), world_of(run.options)
    if table.empty:
        raise NoResultsError(run)
    summary = summarise(table, world)
    conditions = summary["conditions"]
    role = table["role"].iloc[0]
    awaited = (
        world.beside(role, baselines) if baselines or run.config["command"] == "rollout" else []
    )
    found = map(str, contrasts.groups(table, world.group_by or ""))
    groups = [
        g
        for g in dict.fromkeys([*world.groups, *found])
        if all(g in own for own in conditions.values())
    ]
    report = Report(
        f"relay {run.config['command']}: {agent_name(run)} as {role}",
        list(_findings(summary, world)),
        [_outcomes(conditions, group, world) for group in groups or ["all"]],
        summary,
        episodes,
    )
    if (fewest := table["condition"].value_counts().min()) < len(episodes):
        report.unfinished = f"{fewest} of {len(episodes)} episodes"
    elif lacking := [name for name in awaited if name not in conditions]:
        report.unfinished = f"{' and '.join(lacking)} have yet to play"
    report.warnings += _warnings(conditions)
    if (edited := table["edit"].notna() | (table["edited_steps"] > 0)).any():
        leads = table[edited | table["condition"].eq("none")]["leads"].explode()
        report.extend(noise_report(run, effect_sizes(table), leads.dropna()))
    if len(groups) < 2 and isinstance(world.twins, Mapping) and len(world.twins) > 1:
        report.blocks.append(_by_twin(table, episodes, world.twins, world))
    if world.graded and world.group_by and len(groups) > 1:
        report.summary["steps"], tables = grades(table, world.group_by, groups)
        report.blocks[:0] = tables
    report.blocks += _clips(run, list(conditions), episodes[:2], world)
    if len(conditions) > 1 and "none" in conditions:
        report.blocks.append(_effects(conditions, summary.get("noise", {}).get("too_small", ())))
    lead = _returns(run, conditions, groups) if len(conditions) > 1 else _endings(run, table, world)
    report.open_with(*opening(f"{agent_name(run)} as {role}", summary, world, role), lead)
    lead_with_twins(run, report)
    return report


def _returns(run: Run, conditions: Conditions, groups: Sequence[str]) -> Media:
    series = {
        group: [figures[group]["return"] for figures in conditions.values()]
        for group in groups or ["all"]
    }
    figure = saved(interval_plot(list(conditions), series, "return"), run.path, "returns")
    note = "Each mark is a mean return, and its line the 95% interval."
    return Media("Return by condition", figure, note, [*series, *conditions])


def _endings(run: Run, table: pd.DataFrame, world: WorldSpec) -> Media:
    groups = contrasts.groups(table, world.group_by or "")
    counts = {
        str(name): Counter(rows["outcome"])
        for name, rows in (groups if len(groups) > 1 else {"all": table}).items()
    }
    note = "How many episodes had each ending, whichever role caused it. The replay says who did."
    figure = saved(outcome_bars(counts), run.path, "endings")
    return Media("How the episodes ended", figure, note, list(counts))


def _never_applied(figures: Mapping[str, Any]) -> bool:
    return "edit" in figures["fields"] and not figures["edited_steps"]


def _warnings(conditions: Conditions) -> Iterator[str]:
    yield from episode_warnings(conditions.values())
    if idle := [name for name, figures in conditions.items() if _never_applied(figures)]:
        yield (
            f"The edit {_NEVER} under {listed(idle)}: no decision fell within its steps while its "
            "event held. Those figures are the unedited agent's."
        )
    if repeated := [name for name, figures in conditions.items() if figures["copy"]]:
        yield (
            f"Under {listed(repeated)}, every episode is a copy of the first: the world and the "
            "agents leave nothing to chance. They count as one sample, so there is no interval."
        )


def measure_cells(figures: Mapping[str, Any], world: WorldSpec, count: int) -> dict[str, Cell]:
    """The return, the world's measures and any other rates. An n other than `count` is shown."""
    first = {"twin_accuracy": Measure("twin accuracy")} if "twin_accuracy" in figures else {}
    declared = {**first, "return": Measure("return", form=".2f"), **world.measures}
    cells: dict[str, Cell] = {}
    for name, measure in declared.items():
        cells[measure.title] = _cell(figures.get(name), measure.form, count)
    others = [name for name in figures if name not in declared]
    return cells | {name.replace("_", " "): _cell(figures[name], None, count) for name in others}


def _cell(figure: Any, form: str | None, count: int) -> Cell:
    shows_n = bool(figure) and figure["n"] != count
    return number(figure, form, shows_n=shows_n) if form else percent(figure, shows_n=shows_n)


def _outcomes(conditions: Conditions, group: str, world: WorldSpec) -> Table:
    count = max(figures[group]["return"]["n"] for figures in conditions.values())
    lines = [
        {"condition": name, **measure_cells(figures[group], world, count)}
        for name, figures in conditions.items()
    ]
    if not any(figures["outcomes"].get("success") for figures in conditions.values()):
        lines = [{**line, "success": None} for line in lines]  # the world may have no such end
    note = (
        f"n = {count}, with 95% intervals. '-' means that no episode gave that figure."
        + "".join(
            f" {measure.title[:1].upper()}{measure.title[1:]}: {measure.meaning}."
            for measure in world.measures.values()
            if measure.meaning and any(text_of(line[measure.title]) != "-" for line in lines)
        )
    )
    return Table.of(
        {"all": "All episodes", **world.groups}.get(group, f"{world.group_by}: {group}"),
        lines,
        note,
        headline=True,
    )


def _by_twin(
    table: pd.DataFrame, episodes: Sequence[Episode], twins: Twins, world: WorldSpec
) -> Table:
    lines = []
    for twin, options in twins.items():
        own = table[table["episode"].isin([e.name for e in episodes if e.options == options])]
        for condition, rows in contrasts.groups(own).items():
            cells = measure_cells(figures_of(rows, world)["all"], world, len(rows))
            lines.append({"twin": twin.replace("_", " "), "condition": condition, **cells})
    return Table.of("Each twin apart", lines, "The same episodes, one kind of twin at a time.")


def _effects(conditions: Conditions, too_small: Sequence[str]) -> Table:
    lines = [
        {
            "condition": name,
            "change in return": signed(own.get("change", {}).get("return")),
            "p (Wilcoxon, Holm)": number(own.get("change", {}).get("holm_p"), ".2g"),
            "margin shift": signed(own.get("margin_shift"), 3),
            "KL (nats)": number(own["kl"], ".3f"),
            "probability on the answers": percent(own["answer_mass"]),
            "caveat": _NEVER if _never_applied(own) else TOO_SMALL if name in too_small else None,
        }
        for name, own in conditions.items()
    ]
    edits = {own["fields"].get("edit") for own in conditions.values()}
    edited = any(edits) or any(own["edited_steps"] for own in conditions.values())
    notes = [
        "Each condition against no edit, paired by episode. The margin is the log-odds of the "
        "last option, and its shift is taken at the first decision, which all conditions share.",
        *(meaning for edit, meaning in _CONTROLS.items() if edit in edits),
    ]
    title = "What each edit changed" if edited else "Each condition against 'none'"
    return Table.of(title, lines, " ".join(notes))


def _findings(summary: Mapping[str, Any], world: WorldSpec) -> Iterator[str]:
    conditions = summary["conditions"]
    if len(conditions) > 1 and (plain := conditions.get("none")):
        yield f"With no edit the return is {number(plain['all']['return'])}. {endings(plain)}"
    if "primary" in summary and not _never_applied(conditions[summary["primary"]["condition"]]):
        yield _primary(summary)
    if "recovered" in conditions.get("bridge", {}) and not _never_applied(conditions["bridge"]):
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
            f" The control '{offset['condition']}' against '{offset['against']}' gives "
            f"{signed(offset['return'])}. The table of edits compares each with no edit instead."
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
