"""The report of `relay steer`."""

import pandas as pd

from eval.core import contrasts
from eval.core.cases import belief_names
from eval.report import caveats, charts, edits, probes
from eval.report.episodes import episode_report
from eval.report.opening import twin_sentence
from eval.report.page import Page, Summary
from eval.report.tables import pivoted
from eval.report.words import listed
from eval.studies.steering.axes import stored_axes
from probes import ProbeSet
from relay_runs.cells import number, points, signed


def steering_report(page: Page) -> None:
    """The episodes under each edit, the probes behind it, and any sign of damage."""
    table = episode_report(page, baselines=True)
    first, conditions = ProbeSet.load(page.run.path), page.summary["conditions"]
    if first.learned:
        _writing(page, table)
        return
    axes = stored_axes(page.run.path, page.options.get("axis", []))
    if first.outside:
        _vectors(page, first)
    else:
        named = f"its probes for {listed([probes.label_of(along) for along in axes.values()])}"
        page.question = page.question.replace("its probes", named)
        page.setting = f"{page.world.briefing} {probes.meaning_of(page, first)}".strip()
        page.findings[:0] = map(probes.decoding, axes.values())
        probes.probe_scores(page, first, probes.meaning_of(page, first))
        probes.probe_map(page, first)
    edits.dose_response(page, conditions)
    for axis, probe_set in axes.items():
        _damage(page, axis, probe_set)
        if not first.outside:
            probes.doubt(page, probe_set, axis)
    if None not in axes and "none" in conditions:
        _matrix(page, table)
    if "bridge" in conditions:
        from interventions.bridging import FILE_NAME, Bridge  # it brings torch with it

        bridge = Bridge.load(page.run.path / FILE_NAME, first)
        page.summary["bridge"] = {n: getattr(bridge, n) for n in ("threshold", "push", "hold")}
        page.say(
            f"The bridge pushes about {bridge.push:g} logits toward Yes when the probe reads above "
            f"{bridge.threshold:g}, and {bridge.hold:g} toward No otherwise."
        )


def _vectors(page: Page, vectors: ProbeSet) -> None:
    """A user's own vectors have lengths, where probes have scores."""
    page.question = page.question.replace("along its probes", "with these vectors")
    page.terms |= {
        "alpha": "What the vectors are multiplied by.",
        "`add`": "The edit under test. 'add +1' adds the vectors as they are.",
    }
    lines = [{"site": site, "length": number(vectors[site].scale, ".3g")} for site in vectors.top]
    page.table("The vectors", lines, "'other sites' adds such vectors at sites of the same kind.")


def _damage(page: Page, axis: str | None, probe_set: ProbeSet) -> None:
    conditions: Summary = page.summary["conditions"]
    plain = conditions.get("none", {}).get("answer_mass", {}).get("value")
    table = pd.DataFrame(
        {"edit": c["fields"]["edit"], "strength": abs(c["fields"]["alpha"])}
        | {name: c[name]["value"] for name in ("kl", "answer_mass")}
        for c in conditions.values()
        if c["fields"].get("edit") in ("add", "random") and c["fields"].get("axis") == axis
    )
    for strength, rows in contrasts.groups(table, "strength").items():
        kl = rows[rows["edit"] == "random"]["kl"].astype(float).max()
        mass = rows[rows["edit"] == "add"]["answer_mass"].astype(float).min()
        caveats.damage(page, probe_set, strength, kl, mass / plain if plain else None, axis)


def _matrix(page: Page, table: pd.DataFrame) -> None:
    """Each axis that is steered, against what happens to the team."""
    measures = {name: measure for name, measure in page.world.measures.items() if name in table}
    titles = {"return": "return"} | {name: measure.title for name, measure in measures.items()}
    matrix, shown = page.summary.setdefault("axes", {}), {}
    for name, rows in contrasts.groups(table[table["edit"] == "add"]).items():
        axis, alpha = rows[["axis", "alpha"]].iloc[0]
        alike = table[(table["axis"] == axis) & (table["alpha"] == alpha)]
        randoms = alike[alike["edit"] == "random"]["condition"].unique()
        figures = matrix.setdefault(axis, {}).setdefault(f"{alpha:+g}", {})
        for column, title in titles.items():
            nulls = [contrasts.change(table, column, drawn, "none")["value"] for drawn in randoms]
            largest = max((null for null in nulls if null is not None), key=abs, default=None)
            change = contrasts.change(table, column, name, "none")
            figures[column] = {**change, "random": largest}
            cell = points if column in measures and not measures[column].form else signed
            shows_n = change["n"] < len(rows)
            shown[axis, signed(alpha, 1), title] = cell(change, control=largest, shows_n=shows_n)
    note = (
        "The change from no edit, paired by episode. In brackets is the largest change under a "
        "random direction of the same norm. Rates change in points."
    )
    page.table("Steering along each axis", pivoted(shown, "axis", "alpha"), note, True, lead=True)
    marks = {(f"change in {t}", "", f"{a} {alpha}"): c for (a, alpha, t), c in shown.items() if c.n}
    note = "Changes from no edit. A cross is the largest under a random direction."
    if marks:
        page.figure("axes", "Each axis beside chance", charts.dots(marks, level=0), note, lead=True)


def _writing(page: Page, table: pd.DataFrame) -> None:
    """Leads the page with what the writes did to the team, under each rule."""
    outcomes = edits.write_outcomes(page, table)
    measure = next(iter(edits.write_measures(page.world).values()))
    edits.write_table(page, "Writing a belief", outcomes, lead=True)
    sizes = [(0.0, 0.0, "")]  # each write's change, its random control's, and its belief
    for rule in outcomes.get("none", ()):
        changes = []
        for word in belief_names(page.run).values():
            edit, control = (outcomes.get(f"{e} {word}", {}).get(rule) for e in ("write", "random"))
            if edit:
                beside = f" (random subspaces: {points(control['change'], 0)})" if control else ""
                moved = [abs(e["change"]["value"] or 0) if e else 0 for e in (edit, control)]
                sizes.append((moved[0], moved[1], word))
                changes.append(f"by {points(edit['change'], 0)} points for '{word}'{beside}")
        page.say(
            f"Under the {rule} rule, writing changes {measure.title} {', and '.join(changes)}."
        )
    (written, _, word), random = max(sizes), max(size[1] for size in sizes)
    answer = f"In these episodes, no write changes the share of {measure.title}."
    if written:
        answer = (
            f"In these episodes, making it believe '{word}' changes the share of {measure.title} "
            f"by up to {100 * written:.0f} percentage points. "
        )
        if not any(line.startswith("random") for line in outcomes):
            answer += "No random edit was run beside it."
        elif random < written / 2:
            answer += f"Random edits of the same size change it by at most {100 * random:.0f}."
        else:
            answer += (
                f"But random edits of the same size change it by up to {100 * random:.0f}, so this "
                "does not show that a belief was written."
            )
    page.open_with(
        f"What becomes of the team when a belief is written into {page.agent}?",
        f"{answer} {twin_sentence(page.summary['conditions'], page.world)}".strip(),
        "A push on the answer can also change these outcomes. A belief must beat random edits, "
        "and do the opposite when the prompt asks for the opposite.",
    )
