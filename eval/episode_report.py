"""The report of a run of episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from eval.episode_summary import Table as Rows
from eval.episode_summary import summarise, tabulate
from eval.figures import interval_plot, saved
from eval.options import episodes_of
from eval.replay import side_by_side
from eval.statistics import percent, written
from relay_env import Episode, InputError
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table
from relay_runs.sheets import slug
from relay_runs.video import write_video

Conditions = Mapping[str, Mapping[str, Any]]

_ACCESS = {
    "TB": "TB layouts: the holder can see its gate",
    "FB": "FB layouts: the holder cannot see its gate",
    "partial": "Layouts that are neither TB nor FB",
}
_CONTROLS = {
    "random": "keeps the sites and norms of 'add'",
    "other sites": "uses the probes of sites drawn from outside the top",
    "offset": "adds to the answer's logit the mean shift that 'add' gave on validation prompts",
}


def agent_name(run: Run) -> str:
    """Who played the run's role. If the options do not say, the folder names it."""
    agent = run.options.get("agent")
    if isinstance(agent, Mapping):
        agent = agent.get(run.options.get("role"))
    return agent if isinstance(agent, str) else run.path.resolve().name


def episode_report(run: Run, episodes: Sequence[Episode] | None = None) -> Report:
    """`episodes` are those that the run plays; by default, what its options give."""
    table = tabulate(run.rows())
    if not table:
        raise InputError(f"{run.path} has no rows yet; run its command again to resume it")
    summary, options = summarise(table), run.options
    episodes = list(episodes or episodes_of(options, options["episodes"]))
    conditions = summary["conditions"]
    some = next(iter(table.values()))
    found = {str(row["access"]): None for row in some.values() if row.get("access") is not None}
    accesses = [
        one
        for one in {**_ACCESS, **found}
        if one in found and all(one in figures for figures in conditions.values())
    ] or ["all"]
    role = next(iter(some.values()))["role"]
    report = Report(
        f"relay {run.config['command']}: {agent_name(run)} as {role}",
        _findings(summary),
        [_outcomes(conditions, one) for one in accesses],
        summary,
        episodes,
    )
    if (fewest := min(map(len, table.values()))) < len(episodes):
        report.findings.insert(
            0, f"Unfinished: {fewest} of {len(episodes)} episodes. Run the command again to resume."
        )
    report.blocks += _clips(run, table, episodes[:2])
    if len(conditions) > 1:
        series = {
            one: [figures[one]["return"] for figures in conditions.values()] for one in accesses
        }
        figure = interval_plot(list(conditions), series, "return, with 95% intervals")
        report.blocks.append(Media("Return by condition", saved(figure, run.path, "returns")))
        if "none" in conditions:
            report.blocks.append(_effects(conditions))
    return report


def _outcomes(conditions: Conditions, access: str) -> Table:
    """Only the measures that the world has. Where there is delay, success alone says little."""
    figures = [one[access] for one in conditions.values()]
    rates = [
        name
        for name in dict.fromkeys(name for one in figures for name in one)
        if name not in ("return", "delay") and any(one[name]["n"] for one in figures if name in one)
    ]
    # Delay is kept for a layout in which the crossing is never seen, to say just that.
    timed = any(one["all"]["delay"]["n"] for one in conditions.values())
    if timed or not any(one["success"]["value"] for one in figures):
        rates.remove("success")
    rows = [
        [
            name,
            written(one["return"]),
            *([written(one["delay"], ".1f")] if timed else []),
            *(percent(one.get(rate)) for rate in rates),
        ]
        for name, one in zip(conditions, figures, strict=True)
    ]
    note = f"n = {figures[0]['return']['n']}, with 95% intervals."
    if timed:
        note += (
            " Delay counts the steps held after seeing the crossing; '-' means that it was never "
            "seen while holding."
        )
    words = ["early releases" if one == "early_release" else one.replace("_", " ") for one in rates]
    title = "All episodes" if access == "all" else _ACCESS.get(access, f"Episodes: {access}")
    columns = ("condition", "return", *(["delay"] if timed else []), *words)
    return Table(title, columns, rows, note, headline=True)


def _effects(conditions: Conditions) -> Table:
    rows = [
        [
            name,
            written(one["change"]["return"], "+.2f") if "change" in one else "-",
            f"{one['change']['holm_p']:.2g}" if "change" in one else "-",
            written(one.get("margin_shift"), "+.2f"),
            written(one["kl"], ".3f"),
            percent(one["answer_mass"]),
        ]
        for name, one in conditions.items()
    ]
    columns = (
        "condition",
        "change in return",
        "p (Wilcoxon, Holm)",
        "margin shift",
        "KL (nats)",
        "probability on the answers",
    )
    kept = [i for i in range(len(columns)) if any(row[i] != "-" for row in rows)]
    note = "Each condition against no edit, paired by episode."
    if columns.index("margin shift") in kept:
        note += " The margin shift is taken at the first decision, which all conditions share."
    for start, meaning in _CONTROLS.items():
        if any(name.startswith(f"{start} ") for name in conditions):
            note += f" '{start}' {meaning}."
    cells = [[row[i] for i in kept] for row in rows]
    return Table("What each edit changed", [columns[i] for i in kept], cells, note)


def _findings(summary: Mapping[str, Any]) -> list[str]:
    conditions, found = summary["conditions"], []
    if plain := conditions.get("none"):
        outcomes = ", ".join(
            f"{count} {name.replace('_', ' ')}" for name, count in plain["outcomes"].items()
        )
        found.append(
            f"With no edit the return is {written(plain['all']['return'])}; outcomes: {outcomes}."
        )
    if primary := summary.get("primary"):
        found.append(
            f"Primary contrast: '{primary['condition']}' against '{primary['against']}' changes "
            "the return "
            f"by {written(primary['return'], '+.2f')} (Wilcoxon p = {primary['wilcoxon_p']:.2g})."
        )
        controls = [
            one["margin_shift"]["value"]
            for name, one in conditions.items()
            if name.startswith("random") and one["margin_shift"]["value"] is not None
        ]
        if controls:
            up, down = (
                conditions[primary[side]]["margin_shift"]["value"]
                for side in ("condition", "against")
            )
            found[-1] += (
                f" The two move the answer's margin by {up:+.2f} and {down:+.2f}; random "
                f"directions move it by {min(controls):+.2f} to {max(controls):+.2f}."
            )
    if offset := summary.get("primary_offset"):
        found[-1] += (
            " Constant offsets on the answer, of the same mean size, change the return by "
            f"{written(offset['return'], '+.2f')}; they carry no belief."
        )
    if "recovered" in conditions.get("bridge", {}):
        returns = ", ".join(
            f"{name} {written(conditions[name]['all']['return'])}"
            for name in ("always-no", "bridge", "oracle")
        )
        found.append(
            f"The bridge recovers {percent(conditions['bridge']['recovered'])} of the return "
            f"between always-no and the oracle ({returns}). It is a supervised add-on: it shows "
            "what acting on the belief is worth, and nothing of the model's own routing."
        )
    if replies := sum(one["replies"] for one in conditions.values()):
        unparsed = sum(one["unparsed"] for one in conditions.values())
        found.append(
            f"{unparsed} of {replies} replies could not be parsed, and took the safe action."
        )
    return found


def _clips(run: Run, table: Rows, episodes: Sequence[Episode]) -> list[Media]:
    """The run's first episodes, so that no clip is picked for how it turned out."""
    wanted = (
        ("none", "bridge", "always-no", "oracle")
        if "bridge" in table
        else ("none", *list(table)[:3], "oracle")
    )
    shown = [name for name in dict.fromkeys(wanted) if name in table]
    names = {one.name for one in episodes}
    rows = {(r["episode"], r["condition"]): r for r in run.rows() if r["episode"] in names}
    note = (
        "Above, the observer's view. Below, what the agent saw. "
        "Clips are always the run's first episodes."
    )
    clips = []
    for episode in episodes:
        if columns := [rows[episode.name, one] for one in shown if (episode.name, one) in rows]:
            path = run.path / "clips" / f"{slug(episode.name)}.mp4"
            write_video(path, side_by_side(episode, columns))
            clips.append(Media(f"Episode {episode.name}", path, note))
    return clips
