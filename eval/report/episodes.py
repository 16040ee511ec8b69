"""The sections of a run of episodes, in the words that its world declares."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import pandas as pd

from eval.core import contrasts, statistics
from eval.core.episode_statistics import effect_sizes, episode_table, figures_of, summarise
from eval.core.episodes import episodes_of
from eval.core.splits import left_out
from eval.core.unanswered import episode_warnings
from eval.report import caveats, charts, opening
from eval.report.page import Page, Summary
from eval.report.replay import clip
from eval.report.tables import cells, measure_cell, measure_cells, p_value, tested
from eval.report.words import listed
from relay_env import Episode, Measure
from relay_runs.cells import percent, signed, text_of

_NEVER = "never applied"


def episode_report(page: Page, baselines: bool = False) -> pd.DataFrame:
    """How the agent played under each condition. Returns the run's `episode_table`.

    With `baselines`, the run is finished only once the world's baselines have played too.
    """
    episodes = page.episodes = episodes_of(page.options, page.options["episodes"])
    table, world = episode_table(page.run.rows(), episodes), page.world
    page.require(len(table))
    page.summary |= summarise(table, world)
    conditions, role = page.summary["conditions"], table["role"].iloc[0]
    page.title += f": {page.agent} as {role}"
    if not opening.tried(page, role):
        page.titles["none"] = page.agent + (" (under test)" if page.agent in conditions else "")
        page.terms["`random`"] = "A scripted agent that picks by chance."
    planned = len(episodes) - left_out(page.run)
    page.expect(table["condition"].value_counts().min(), planned, "episodes")
    if not page.unfinished and (baselines or page.run.config["command"] == "rollout"):
        lacking = [name for name in world.beside(role, baselines) if name not in conditions]
        page.unfinished = f"{' and '.join(lacking)} have yet to play" if lacking else None
    played = map(str, contrasts.groups(table, world.group_by or ""))
    groups = [
        group
        for group in dict.fromkeys([*world.groups, *played])
        if all(group in figures for figures in conditions.values())
    ]

    if world.correct and groups and "all" not in groups:  # twin accuracy spans the groups
        _outcomes(page, "all")
    _lead_figure(page, table, groups or ["all"])
    if world.graded and world.group_by and len(groups) > 1:
        _grades(page, table, groups)
    for group in groups or ["all"]:
        _outcomes(page, group)
    if len(groups) < 2 and isinstance(world.twins, Mapping) and len(world.twins) > 1:
        _each_twin(page, table, world.twins)
    edited = ["bridge", *world.baselines[1:]] if "bridge" in conditions else [*conditions][:3]
    shown = dict.fromkeys(["none", *edited, world.baselines[0]])
    clips(page, "Episode", episodes[:2], shown, "Clips are always the run's first episodes.")
    _caveats(page, table)
    opening.open_episodes(page, table)
    if len(conditions) > 1 and "none" in conditions:
        _effects(page)
    return table


def clips(
    page: Page, title: str, episodes: Sequence[Episode], conditions: Iterable[str], note: str
) -> None:
    """A clip of each episode, with a column for each of the `conditions` that has played it."""
    names = {episode.name for episode in episodes}
    rows = {(r["episode"], r["condition"]): r for r in page.run.rows() if r["episode"] in names}
    for episode in episodes:
        if shown := [rows[key] for name in conditions if (key := (episode.name, name)) in rows]:
            clip(page, f"{title} {episode.name}", episode.name, episode, shown, note)


def learning_curves(page: Page, note: str = "") -> None:
    """A panel for each number that the run logged while it trained, if it logged any."""
    logged = {
        (name.replace("_", " "), "", row["step"]): value
        for row in page.run.curve()
        for name, value in row.items()
        if isinstance(value, int | float) and name not in ("step", "seconds")
    }
    if logged:
        page.summary["training"] = page.run.curve()[-1]
        note = f"Each panel follows one logged figure over the steps of training. {note}".strip()
        page.figure("curves", "Learning curves", charts.curves(logged, "step"), note)


def _lead_figure(page: Page, table: pd.DataFrame, groups: Sequence[str]) -> None:
    """The returns or the world's own measure, or with only one condition how its episodes ended."""
    if len(conditions := page.summary["conditions"]) > 1:
        asked = page.world.challenge.measure if page.world.challenge and page.titles else ""
        asked = asked if asked in table else "return"
        measure = page.world.measures.get(asked, Measure("return", form=".2f"))
        means = {
            (group if len(groups) > 1 else "", page.title_of(name)): measure_cell(
                figures[group].get(asked), measure
            )
            for group in groups
            for name, figures in conditions.items()
        }
        title = f"{measure.title.capitalize()} by condition"
        page.figure("returns", title, charts.dots(means, measure.title), "Each mark is a mean.")
        return
    names = table[page.world.group_by].astype(str) if len(groups) > 1 else ["all"] * len(table)
    endings = table.assign(outcome=table["outcome"].str.replace("_", " "), group=names)
    counts = endings.sort_values("success", ascending=False, kind="stable")[["outcome", "group"]]
    chart = charts.bars(counts.value_counts(sort=False).to_dict(), "episodes")
    note = "How many episodes had each ending, whichever role caused it. The replay says who did."
    page.figure("endings", "How the episodes ended", chart, note)


def _outcomes(page: Page, group: str) -> None:
    conditions, world = page.summary["conditions"], page.world
    count = max(figures[group]["return"]["n"] for figures in conditions.values())
    lines = [
        {"condition": name, **measure_cells(figures[group], world, count)}
        for name, figures in conditions.items()
    ]
    if not any(figures["outcomes"].get("success") for figures in conditions.values()):
        lines = [{**line, "success": None} for line in lines]  # the world may have no such end
    note = f"n = {count}. '-' means that no episode gave that figure."
    if isinstance(team := page.options.get("agent"), dict):
        partners = (role for role in team if role != page.options["role"])
        note += "".join(f" {role} is played by {team[role]}." for role in partners)
    for measure in world.measures.values():
        if measure.meaning and any(text_of(line[measure.title]) != "-" for line in lines):
            note += f" {measure.title[:1].upper()}{measure.title[1:]}: {measure.meaning}."
    title = {"all": "All episodes", **world.groups}.get(group, f"{world.group_by}: {group}")
    page.table(title, lines, note, headline=True)


def _each_twin(page: Page, table: pd.DataFrame, twins: Summary) -> None:
    lines = [
        {"twin": twin.replace("_", " "), "condition": condition}
        | measure_cells(figures_of(rows, page.world)["all"], page.world, len(rows))
        for twin, options in twins.items()
        for condition, rows in contrasts.groups(
            table[table["episode"].isin([e.name for e in page.episodes if e.options == options])]
        ).items()
    ]
    page.table("Each twin apart", lines, "The same episodes, one kind of twin at a time.")


def _grades(page: Page, table: pd.DataFrame, steps: Sequence[str]) -> None:
    """For a world whose groups are rising steps on the same families: does each step help?"""
    lines = []
    for condition, rows in contrasts.groups(table).items():
        success = contrasts.answered(rows).groupby(["family", page.world.group_by])["success"]
        sizes = success.size().unstack()
        whole = success.all().unstack()[sizes == sizes.max()].reindex(columns=[*steps]).dropna()
        passed = whole.astype(int)
        rates = {step: statistics.rate(list(passed[step]), list(passed.index)) for step in steps}
        cochran = statistics.cochran(passed.to_numpy())
        mcnemar = statistics.holm(
            {f"{a} to {b}": statistics.mcnemar(passed[a], passed[b]) for a, b in pairwise(steps)}
        )
        figures = {"passed": rates, **cochran, "mcnemar_holm_p": mcnemar}
        page.summary.setdefault("steps", {})[condition] = figures
        lines.append(
            {"condition": condition, "families": len(passed)}
            | {step: percent(rate) for step, rate in rates.items()}
            | cells(cochran, *cochran)
            | {f"p, {step}": p_value(p) for step, p in mcnemar.items()}
        )
    note = (
        "A family passes a step if all its episodes there succeed. Cochran's Q asks whether the "
        "steps differ at all. Each later p is McNemar's for one step, as Holm corrects it."
    )
    page.table("Families that pass each step", lines, note, headline=True)


def _caveats(page: Page, table: pd.DataFrame) -> None:
    conditions = page.summary["conditions"]
    page.warnings += episode_warnings(conditions.values())
    if idle := [name for name, figures in conditions.items() if opening.never_applied(figures)]:
        page.warn(
            f"The edit {_NEVER} under {listed(idle)}: no decision fell within its steps while its "
            "event held. Those figures are the unedited agent's."
        )
    if repeated := [name for name, figures in conditions.items() if figures["copy"]]:
        page.warn(
            f"Under {listed(repeated)}, every episode is a copy of the first: the world and the "
            "agents leave nothing to chance. They count as one sample, so there is no interval."
        )
    if (edited := table["edit"].notna() | (table["edited_steps"] > 0)).any():
        leads = table[edited | table["condition"].eq("none")]["leads"].explode()
        caveats.noise(page, effect_sizes(table), leads.dropna())


def _effects(page: Page) -> None:
    conditions = page.summary["conditions"]
    small = dict.fromkeys(page.summary.get("noise", {}).get("too_small", ()), caveats.TOO_SMALL)
    shown = ("answer_mass",) if page.titles else ("margin_shift", "kl", "answer_mass")
    lines = [
        {"condition": name, "change in return": signed(change.get("return"))}
        | (tested(change["return"], change["holm_p"]) if change else {})
        | cells(figures, *shown)
        | {"caveat": _NEVER if opening.never_applied(figures) else small.get(name)}
        for name, figures in conditions.items()
        for change in [figures.get("change", {})]
    ]
    base = page.titles.get("none", "no edit")
    note = (
        f"Each condition against {base}, paired by episode, with Wilcoxon's p as Holm corrects it."
    )
    if not page.titles:
        note += " The margin shift is taken at the first decision, which all conditions share."
    page.table("Against the agent" if page.titles else "What each edit changed", lines, note)
