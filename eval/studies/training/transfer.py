"""`relay transfer`: one arm of the comparison of methods. A study file runs them all."""

from agents import VLMOptions
from eval.chaining import Step, require_unchanged, start
from eval.core.folders import open_folder
from eval.core.options import by_name, stored
from eval.core.twins import COIN
from eval.report.entries import Entry
from eval.report.page import Page
from eval.report.publishing import publish
from eval.report.seeds import runs_table
from eval.studies.training.options import Transfer
from relay_env import InputError
from relay_env.stories.files import read_stories
from relay_runs.cells import Number, number
from relay_runs.files import user_path
from relay_runs.folder import Run
from relay_runs.nesting import run_at
from relay_runs.report import Line

_FIGURES = {
    "held-out": ("belief, twin accuracy", "action, twin accuracy"),
    "harder": ("belief, twin accuracy", "action, twin accuracy"),
    "question-set": ("accuracy", "belief, twin accuracy"),
    "routing": ("probe accuracy", "T", "R"),
}
"""By the folder of each test, those of its figures that a grid compares."""


def transfer(options: Transfer) -> Run:
    """The tuning and each test are run folders inside this one."""
    if options.vlm.reasoning != "none":
        raise InputError("--method grpo-chain sets --reasoning itself; leave it out")
    if options.question_set:  # it is asked last, and should not be refused only then
        read_stories(user_path(options.question_set), options.format)

    def check(begun: Run) -> None:
        require_unchanged(begun, _steps(begun, options))

    with open_folder("transfer", options.run, stored(options), {}, check=check) as run:
        for step in _steps(run, options):
            publish(start(run, step))
    return run


def _steps(run: Run, options: Transfer) -> list[Step]:
    method, _, chain = options.method.partition("-")
    direct = by_name(options) | {"format": "columns", "orders": (1,)}
    direct["reasoning_tokens"] = VLMOptions.reasoning_tokens
    values = direct | (
        {"reasoning": chain, "reasoning_tokens": options.vlm.reasoning_tokens} if chain else {}
    )
    tuning = values | {"stories": True, "episodes": 1, "checkpoint_pairs": 0}
    if chain:
        tuning |= {"steps": options.chain_steps or options.steps, "group": options.chain_group}
    steps = [] if method == "stock" else [Step(f"train {method}", "adapter", tuning)]
    agent = {"agent": str(run.path / "adapter") if steps else options.agent}
    asked = values | agent | {"routing_pairs": 0}
    steps += [
        Step("stories", "held-out", asked),
        Step("stories", "harder", asked | {"orders": (2, 3)}),
    ]
    if options.question_set:
        file = {"file": options.question_set, "format": options.format, "pairs": None}
        unset = ("orders", *by_name(options.patch))
        steps.append(
            Step("stories", "question-set", {k: asked[k] for k in asked if k not in unset} | file)
        )
    return [*steps, Step("stories", "routing", direct | agent | {"pairs": options.routing_pairs})]


def transfer_report(page: Page) -> None:
    """Each test's figures, as headlines for a grid, and a link to its own page."""
    runs = {name: run_at(page.run.path / name) for name in _FIGURES}
    entries = page.require(
        [Entry.of(name, run) for name, run in runs.items() if run and any(run.rows())]
    )
    figures: Line = {}
    for entry in entries:
        line = entry.headline()
        figures |= {f"{entry.name}: {name}": line.get(name) for name in _FIGURES[entry.name]}
        page.warnings += entry.warnings
    if (adapter := run_at(page.run.path / "adapter")) and adapter.curve():
        figures["minutes of tuning"] = number(adapter.curve()[-1]["seconds"] / 60, ".1f")
    known = {
        k: cell
        for k, cell in figures.items()
        if isinstance(cell, Number) and cell.value is not None
    }
    for title, figure in known.items():
        page.headline(title, figure)
    page.summary["verdict"] = verdict = entries[-1].summary.get("verdict")
    page.expect(len(entries), len(_FIGURES) - (not page.options["question_set"]), "tests")
    page.table("The tests", [{"figure": k, "value": known[k]} for k in known], headline=True)
    runs_table(page, entries, figures=False)
    held_out, harder = (
        known.get(f"{name}: belief, twin accuracy", "not known") for name in ("held-out", "harder")
    )
    page.open_with(
        f"How far does {page.agent} track beliefs after the method '{page.options['method']}'?",
        f"Its twin accuracy on beliefs is {held_out} at the first order, and {harder} at the "
        f"next two, where a coin has {COIN:.0%}. "
        f"The routing verdict is '{verdict or 'not known'}'.",
        "This is one seed. The probes and the verdict are taken without any chain of thought.",
    )
