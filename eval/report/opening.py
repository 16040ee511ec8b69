"""The opening of a run of episodes: its question, its answer, and what else it found."""

from eval.core.shortcuts import EPISODES, audit
from eval.core.statistics import direction
from eval.report.page import Page, Summary
from eval.report.tables import cells, pivoted
from eval.report.words import listed, significant, span
from relay_env import WorldSpec
from relay_runs.cells import Number, number, percent, points, signed


def never_applied(condition: Summary) -> bool:
    """Whether a condition has an edit that no decision got."""
    return "edit" in condition["fields"] and not condition["edited_steps"]


def open_episodes(page: Page, role: str) -> None:
    """Opens a page whose summary has its `conditions`. Twin accuracy leads, if the world has it."""
    summary, world = page.summary, page.world
    page.open_with(*opening(f"{page.agent} as {role}", summary, world, role))
    if world.correct:
        if "oracle" in world.baselines:
            _shortcuts(page, role)
        _twin_table(page, role)
    conditions = summary["conditions"]
    if len(conditions) > 1 and (plain := conditions.get("none")):
        page.say(f"With no edit the return is {_return(plain)}.", _endings(plain))
    if "primary" in summary and not never_applied(conditions[summary["primary"]["condition"]]):
        _primary(page)
    if "recovered" in conditions.get("bridge", {}) and not never_applied(conditions["bridge"]):
        best, plainest = world.baselines
        returns = (f"{name} {_return(conditions[name])}" for name in (plainest, "bridge", best))
        page.say(
            f"The bridge recovers {percent(conditions['bridge']['recovered'])} of the return "
            f"between {plainest} and the {best} ({', '.join(returns)}). It is a supervised add-on: "
            "it shows what acting on the belief is worth, and nothing of the model's own routing."
        )
    page.answer = twin_sentence(conditions, world) + page.answer


def opening(
    who: str, summary: Summary, world: WorldSpec, role: str | None = None
) -> tuple[str, str]:
    """The question and its answer. `who` is the agent in its `role`, by default the first."""
    conditions, plays = summary["conditions"], f"How well does {who} play?"
    if "none" in conditions and not conditions["none"]["all"]["return"]["n"]:
        return plays, "This run cannot tell: no episode had all its answers."
    scripted = world.beside(world.role(role))
    tried = {name: c for name, c in conditions.items() if name not in ("none", *scripted)}
    if not tried or "none" not in conditions:
        return plays, _played(conditions, world)
    if "primary" in summary:
        return f"Does steering {who} along its probes change how well it plays?", _steered(summary)
    return f"Do these conditions change how well {who} plays?", _changed(tried, conditions["none"])


def twin_sentence(conditions: Summary, world: WorldSpec) -> str:
    """The unedited agent's twin accuracy, to stand before an answer; empty if there is none."""
    accuracy = conditions.get("none", {}).get("all", {}).get("twin_accuracy")
    if not (accuracy and accuracy["n"]):
        return ""
    edited = conditions.keys() - {"none", *world.baselines}
    return (
        f"{'With no edit, twin' if edited else 'Twin'} accuracy is {percent(accuracy)} of "
        f"{accuracy['n']:,} pairs, where a coin has 25%. "
    )


def _return(condition: Summary, group: str = "all") -> Number:
    return number(condition[group]["return"])


def _endings(condition: Summary) -> str:
    counts = (f"{end.replace('_', ' ')} ({n:,})" for end, n in condition["outcomes"].items())
    return f"The episodes ended in {', '.join(counts)}."


def _played(conditions: Summary, world: WorldSpec) -> str:
    agent = conditions.get("none") or next(iter(conditions.values()))
    answer = f"Its mean return is {_return(agent)}"
    if others := [f"{_return(c)} for {name}" for name, c in conditions.items() if c is not agent]:
        answer += ", against " + " and ".join(filter(None, [", ".join(others[:-1]), others[-1]]))
    if len(groups := [group for group in world.groups if group != "all" and group in agent]) > 1:
        answer += f". By {world.group_by}: " + ", ".join(f"{g} {_return(agent, g)}" for g in groups)
    return f"{answer}. {_endings(agent)}"


def _moved(contrast: Summary, yes: str, measure: str, change: str) -> str:
    """An edit against its opposite. The sentence begins with `yes` if it changes the `measure`."""
    moved = significant(contrast[measure], contrast["wilcoxon_p"])
    return (
        f"{yes if moved else 'No change was shown'}: from '{contrast['against']}' to "
        f"'{contrast['condition']}' {change} (p = {contrast['wilcoxon_p']:.2g})."
    )


def _steered(summary: Summary) -> str:
    primary, conditions = summary["primary"], summary["conditions"]
    if never_applied(conditions[primary["condition"]]):
        return "This run cannot tell, as the edit never applied."
    answer = _moved(primary, "Yes", "return", f"the return changes by {signed(primary['return'])}")
    moved, offset = (
        significant(primary["return"], primary["wilcoxon_p"]),
        summary.get("primary_offset"),
    )
    if moved and offset and direction(offset["return"]) == moved:
        answer += f" But a mere 'offset' gives {signed(offset['return'])}, with no belief."
    if conditions.get("bridge", {}).get("edited_steps"):
        answer += (
            " A bridge from the probe to the answer gives a return of "
            f"{_return(conditions['bridge'])}, against {_return(conditions['none'])} with no edit."
        )
    return answer


def _changed(tried: Summary, plain: Summary) -> str:
    changes = {n: c["change"]["return"] for n, c in tried.items() if c["change"]["holm_p"] < 0.05}
    if not changes:
        return (
            f"No change was shown. With no edit the return is {_return(plain)}, and under "
            f"{listed(list(tried))} it differs by no more than chance could explain."
        )
    largest = max(changes, key=lambda name: abs(changes[name]["value"]))
    return (
        f"Yes, {len(changes)} of the {len(tried)} do. With no edit the return is {_return(plain)}, "
        f"and '{largest}' changes it most, by {signed(changes[largest])}."
    )


def _primary(page: Page) -> None:
    primary, offset = page.summary["primary"], page.summary.get("primary_offset")
    conditions, sides = page.summary["conditions"], (primary["condition"], primary["against"])
    text = (
        f"Primary contrast: '{sides[0]}' against '{sides[1]}' changes the return by "
        f"{signed(primary['return'])} (Wilcoxon p = {primary['wilcoxon_p']:.2g})."
    )
    shifts = {name: c.get("margin_shift", {}).get("value") for name, c in conditions.items()}
    randoms = [
        shifts[name] for name, c in conditions.items() if c["fields"].get("edit") == "random"
    ]
    if randoms and None not in randoms:
        text += (
            f" The two move the answer's margin by {signed(shifts[sides[0]], 3)} and "
            f"{signed(shifts[sides[1]], 3)}; random directions move it by "
            f"{span(randoms, lambda shift: signed(shift, 3))}."
        )
    if offset:
        text += (
            f" The control '{offset['condition']}' against '{offset['against']}' gives "
            f"{signed(offset['return'])}. The table of edits compares each with no edit instead."
        )
    page.say(text)
    if not ((choices := primary.get("choice")) and page.world.fact):
        page.headline("primary contrast in return", signed(primary["return"]))
        return
    # Steering either way loses half of the episodes, so it shows in the choices alone.
    change = points(choices["choice"], 0)
    page.headline("primary contrast in choices", change)
    share = f"the share of choices that fit a belief in '{page.world.fact.classes[-1]}'"
    page.open_with(
        f"Does steering {page.agent} along its probes change what it chooses?",
        _moved(
            choices, "Steering moves the choice", "choice", f"{share} changes by {change} points"
        ),
    )
    if offset:
        page.answer += f" A mere 'offset' gives {points(offset['choice']['choice'], 0)}."


def _twin_table(page: Page, role: str) -> None:
    titles = {"twin_accuracy": "twin accuracy", str(page.world.correct): "single episodes"}
    lines = [
        {"condition": name}
        | cells(figures["all"], control=None, **titles)
        | cells(figures["all"], "success", "return")
        for name, figures in page.summary["conditions"].items()
    ]
    note = (
        "Twins call for opposite decisions, so one habit cannot be right in both. Success is the "
        "team's, and also depends on the partner."
    )
    if isinstance(team := page.options.get("agent"), dict):
        note += "".join(
            f" {part} is played by {name}." for part, name in team.items() if part != role
        )
    page.table("Twin accuracy", lines, note, headline=True, lead=True)


def _shortcuts(page: Page, role: str) -> None:
    audited = page.summary["shortcuts"] = audit(page.world, role)
    frames = {
        (k, way): estimate
        for way, estimates in audited["frames"].items()
        for k, estimate in enumerate(estimates, 1)
    }
    k, way = max(frames, key=lambda frame: frames[frame]["value"] or 0)
    cues = {
        **{page.world.shortcuts[name]: estimate for name, estimate in audited["labels"].items()},
        "the episode's length": audited["length"],
        "the last frame": frames[1, "from the end"],
        f"the best single frame (frame {k} {way})": frames[k, way],
        "the frames without their order": audited["unordered"],
    }
    best = max(cues, key=lambda cue: cues[cue]["value"] or 0)
    page.say(f"The best shortcut, {best}, would give a twin accuracy of {percent(cues[best])}.")
    note = (
        f"What an agent could reach on one cue alone, in {EPISODES} validation episodes of this "
        "world. Each figure is a ceiling, the share of pairs in which the cue differs, except the "
        "last: that is what a forest learns from how often each frame occurs."
    )
    lines = [{"going by": cue, "twin accuracy": percent(share)} for cue, share in cues.items()]
    page.table("Shortcuts", lines, note, headline=True, lead=True)
    ceilings = {frame: percent(estimate["value"]) for frame, estimate in frames.items()}
    note = "The ceiling on twin accuracy for an agent that sees only this frame before it decides."
    page.table("Each single frame", pivoted(ceilings, "frame"), note)
