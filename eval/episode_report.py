"""The report of a run of episodes."""

from collections.abc import Mapping
from typing import Any

from eval.episode_summary import Table as Rows
from eval.episode_summary import summarise, tabulate
from eval.figures import interval_plot, saved
from eval.options import episodes_of
from eval.replay import side_by_side
from eval.statistics import percent, written
from relay_env import InputError
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table
from relay_runs.video import write_video

Conditions = Mapping[str, Mapping[str, Any]]

_ACCESS = {
    "TB": "TB layouts: the holder can see its gate",
    "FB": "FB layouts: the holder cannot see its gate",
    "partial": "Layouts that are neither TB nor FB",
}


def episode_report(run: Run) -> Report:
    table = tabulate(run.rows())
    if not table:
        raise InputError(f"{run.path} has no rows yet; run its command again to resume it")
    summary, options = summarise(table), run.options
    conditions = summary["conditions"]
    accesses = [
        one for one in _ACCESS if all(one in figures for figures in conditions.values())
    ] or ["all"]
    title = (
        f"relay {run.config['command']}: {options['agent'][options['role']]} as {options['role']}"
    )
    report = Report(
        title, _findings(summary), [_outcomes(conditions, one) for one in accesses], summary
    )
    if (fewest := min(map(len, table.values()))) < options["episodes"]:
        report.findings.insert(
            0,
            f"Unfinished: {fewest} of {options['episodes']} episodes. Run the command again to "
            "resume.",
        )
    report.blocks += _clips(run, table)
    if len(conditions) > 1:
        series = {
            one: [figures[one]["return"] for figures in conditions.values()] for one in accesses
        }
        figure = interval_plot(list(conditions), series, "team return, with 95% intervals")
        report.blocks += [
            Media("Return by condition", saved(figure, run.path, "returns")),
            _effects(conditions),
        ]
    return report


def _outcomes(conditions: Conditions, access: str) -> Table:
    rows = [
        [
            name,
            written(one[access]["return"]),
            written(one[access]["delay"], ".1f"),
            percent(one[access]["early_release"]),
        ]
        for name, one in conditions.items()
    ]
    count = next(iter(conditions.values()))[access]["return"]["n"]
    note = (
        f"n = {count}, with 95% intervals. Delay counts the steps held after seeing the "
        "crossing; '-' means that it was never seen while holding."
    )
    return Table(
        _ACCESS.get(access, "All episodes"),
        ("condition", "return", "delay", "early releases"),
        rows,
        note,
        headline=True,
    )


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
    note = (
        "Each condition against no edit, paired by episode. The margin shift is taken at the first "
        "decision, which all conditions share. 'random' keeps the sites and norms of 'add'. 'other "
        "sites' uses the probes of sites drawn from outside the top. 'offset' adds to the answer's "
        "logit the mean shift that 'add' gave on validation prompts."
    )
    return Table("What each edit changed", columns, rows, note)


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


def _clips(run: Run, table: Rows) -> list[Media]:
    """The first episode of each access, so that no clip is picked for how it turned out."""
    wanted = (
        ("none", "bridge", "always-no", "oracle")
        if "bridge" in table
        else ("none", *list(table)[1:3], "oracle")
    )
    shown = [name for name in dict.fromkeys(wanted) if name in table]
    episodes = {one.name: one for one in episodes_of(run.options, min(2, run.options["episodes"]))}
    rows = [row for row in run.rows() if row["episode"] in episodes and row["condition"] in shown]
    clips = []
    for name, episode in episodes.items():
        columns = [
            row
            for condition in shown
            for row in rows
            if (row["episode"], row["condition"]) == (name, condition)
        ]
        if columns:
            path = run.path / "clips" / f"{name}.mp4"
            write_video(path, side_by_side(episode, columns))
            note = (
                "Above, the whole grid with the field of view lit. "
                "Below, what the agent saw. Clips are always the run's first episodes."
            )
            clips.append(Media(f"Episode {name}", path, note))
    return clips
