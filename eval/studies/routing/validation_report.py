"""The report of `relay validate`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eval.core import statistics
from eval.core.methods.verdict import VERDICTS, above
from eval.core.statistics import Estimate
from eval.report.caveats import listed
from eval.report.figures import interval_plot, saved
from eval.studies.routing.planted import TEMPTING, WIRINGS
from eval.studies.routing.validation import ABOUT, ROUTED, TRAINED
from relay_runs.cells import percent, points
from relay_runs.folder import NoResultsError, Row, Run
from relay_runs.report import Media, Report, Table

_OF_PROBES = ("routing_above_zero", "beats_random", "holds_both_ways")


def _rate(flags: Sequence[bool]) -> Estimate:
    return statistics.rate(flags, range(len(flags)))


def _figures(rows: Sequence[Row]) -> dict[str, Any]:
    shifts = [row["gap_shift"] for row in rows if row["gap_shift"]]
    checks = [row["checks"] for row in rows]
    return {
        "verdicts": dict(Counter(row["verdict"] for row in rows)),
        "routed": _rate([row["verdict"] == VERDICTS[0] for row in rows]),
        "one_way": _rate([c["routing_above_zero"] and c["beats_random"] for c in checks]),
        "unguarded": _rate([all(c[name] for name in _OF_PROBES) for c in checks]),
        "m_above_zero": _rate([above(own) for own in shifts]),
        "m": float(np.mean([own["value"] for own in shifts])) if shifts else None,
    }


def validation_report(run: Run) -> Report:
    by_wiring = defaultdict(list)
    for row in run.rows():
        by_wiring[row["wiring"]].append(row)
    if not by_wiring:
        raise NoResultsError(run)
    wirings = {name: _figures(rows) for name, rows in by_wiring.items()}
    report = Report(
        "relay validate: the routing test on known wirings", summary={"wirings": wirings}
    )
    for group, names in (("planted", WIRINGS | TEMPTING), ("trained", TRAINED)):
        routed, other = (
            _figures([row for n in names if (n in ROUTED) == side for row in by_wiring.get(n, [])])
            for side in (True, False)
        )
        if routed["verdicts"] and other["verdicts"]:
            report.summary[group] = {"routed": routed, "not_routed": other}
            report.findings.append(_finding(group, routed, other))
    series = {
        title: [own[name] for own in wirings.values()]
        for name, title in (("routed", "verdict is routed"), ("m_above_zero", "M is above 0"))
    }
    figure = interval_plot(list(wirings), series, "share of agents, with 95% intervals")
    about = [[name, ABOUT[name]] for name in wirings]
    report.blocks += [_table(wirings), Table("The wirings", ("wiring", "what it is"), about)]
    note = (
        "How often each test calls agents of a wiring routed, with 95% intervals. A sound test is "
        f"at 1 for {listed([name for name in wirings if name in ROUTED], 20)}, and at 0 for the "
        "others. The last table says what each wiring is."
    )
    report.open_with(
        "Does the routing test give the right verdict on agents whose wiring is known?",
        f"It calls {_called(by_wiring, True)} routed agents routed, and wrongly says the same of "
        f"{_called(by_wiring, False)} others.",
        Media("The verdict beside the paper's M", saved(figure, run.path, "validation"), note),
    )
    return report


def _called(by_wiring: Mapping[str, Sequence[Row]], routed: bool) -> str:
    rows = [row for name, own in by_wiring.items() if (name in ROUTED) == routed for row in own]
    return f"{sum(row['verdict'] == VERDICTS[0] for row in rows)} of {len(rows)}"


def _finding(group: str, routed: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    text = (
        f"Of the {group} agents, the test finds {percent(routed['routed'], 1)} of the routed ones, "
        f"and calls {percent(other['routed'], 1)} of the others routed. Without the opposite "
        f"shift it would call {percent(other['one_way'], 1)} of them routed."
    )
    if other["unguarded"] != other["routed"]:
        text += f" Without the checks on a learned subspace, {percent(other['unguarded'], 1)}."
    if routed["m"] is None:
        return text
    return (
        f"{text} Taking a gap-shift M above 0 for routing would find "
        f"{percent(routed['m_above_zero'], 1)}, and wrongly flag "
        f"{percent(other['m_above_zero'], 1)}."
    )


def _table(wirings: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = [
        [
            name,
            *(own["verdicts"].get(verdict, 0) for verdict in VERDICTS),
            points(own["m"], 0),
            percent(own["m_above_zero"]),
        ]
        for name, own in wirings.items()
    ]
    note = (
        "Counts of agents. 'M above 0' is the share whose interval of M lies above 0. The recall "
        "world has no FB layouts, and so no M."
    )
    columns = ("wiring", *VERDICTS, "mean M", "M above 0")
    return Table("Verdicts by wiring", columns, rows, note, headline=True)
