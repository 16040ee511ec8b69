"""The reports of `relay train`."""

import json
import shlex

import pandas as pd

from agents import VLMOptions
from eval.core import contrasts
from eval.core.episodes import settings_of
from eval.core.stories import scores
from eval.report import stories
from eval.report.emergence import emergence
from eval.report.episodes import episode_report, learning_curves
from eval.report.page import Page
from eval.report.words import and_, significant
from eval.studies.training.options import STOCK
from relay_runs.cells import number, percent, points, signed
from relay_runs.frames import frame_of

_METHODS = {"imitation": "copying the expert", "ppo": "training by PPO", "lora": "tuning by LoRA"}
_NOT_ADOPTED = ("reasoning", "reasoning_tokens", "readout", "max_new_tokens", "control")
_SAMPLES = 6
_TERMS = {
    "SFT": "Supervised tuning: the model learns to copy the right answers.",
    "GRPO": "Tuning on a reward: the model tries each task several times, and learns to favour "
    "the tries that earned more than the others.",
    "stock": "The model before tuning.",
}


def training_report(page: Page) -> None:
    """The held-out episodes, the learning curves, and the command that plays the trained agent."""
    episode_report(page, baselines=True)
    learning_curves(page)
    role, method = page.options["role"], page.run.config["command"].removeprefix("train ")
    page.question = f"How well does {page.agent} play {role} after {_METHODS[method]}?"
    _how_to_use(page)


def lessons_report(page: Page) -> None:
    """The learning curves, and the tuned model's answers to validation stories."""
    steps, answer = page.require(page.run.curve())[-1]["step"], "It has not been asked yet."
    doubt = "The stories have the sentence forms of the tuning, so this shows no skill on others."
    stories.explain_pairs(page)
    learning_curves(page, "A lesson's panel is its running share of right answers.")
    if next(page.run.rows(), None):
        answer = stories.twin_sentence(stories.answer_sections(page))
        _how_to_use(page)
    else:
        page.unfinished = f"{steps} of {page.options['steps']} steps"
    page.open_with(f"Has {page.agent} learned to track beliefs?", answer, doubt)


def sft_or_grpo_report(page: Page) -> None:
    """The tuned model against the stock one on held-out items, and how the tuning went."""
    options, curve = page.options, page.require(page.run.curve())
    method = "GRPO" if "reward" in options else "SFT"
    method += " with shuffled rewards" if options.get("shuffle_rewards") else ""
    answer = "It has not been tested yet."
    if next(page.run.rows(), None):
        answer = _against_stock(page, *(_played if options.get("role") else _asked)(page))
        if "twin_accuracy" in page.summary and "belief" not in options["questions"]:
            after = percent(page.summary["twin_accuracy"]["belief"])
            answer += f" Beliefs were not taught: on those it gets both twins right in {after}."
        _how_to_use(page)
    else:
        page.unfinished = f"{curve[-1]['step']} of {options['steps']} steps, and no test yet"
    note = "A group is without signal if all its tries earned the same."
    learning_curves(page, note if "reward" in options else "")
    emergence(page, {"": curve})
    samples = [{"step": row["step"], "reply": row["sample"]} for row in curve if "sample" in row]
    lines = samples[:: -(-len(samples) // _SAMPLES) or 1]
    page.table("Sampled replies", lines, "The first try at the first task of some steps.")
    page.terms = {**page.terms, **_TERMS}
    task = "these questions"
    if options.get("role"):
        task = f"playing {options['role']} in {page.world.name}"
    elif "twin_accuracy" in page.summary:
        task = f"questions on {and_(options['questions'])} in short stories"
    page.open_with(
        f"Does {method} make {page.agent} better at {task}?",
        answer,
        "This is one seed, tested on the task that it was tuned on. A shortcut may solve that "
        "task, with no grasp of beliefs.",
    )


def _played(page: Page) -> tuple[pd.DataFrame, str, str]:
    page.titles["none"] = "tuned"
    rows = episode_report(page, baselines=True)
    page.findings = [text for text in page.findings if not text.startswith("With no edit")]
    page.summary["players"] = {"none": f"{page.agent}, tuned", STOCK: page.agent}
    return rows, page.world.correct or "return", "episodes"


def _asked(page: Page) -> tuple[pd.DataFrame, str, str]:
    rows = frame_of([*page.run.rows(), *page.run.rows(STOCK)])
    figures = {name: scores(part) for name, part in contrasts.groups(rows).items()}
    names = {"none": "tuned", STOCK: STOCK}
    stories.scores_table(page, [({"model": names[name]}, figures[name]) for name in figures])
    page.summary |= figures["none"] | {STOCK: figures.get(STOCK)}
    units = "pairs" if "pair" in rows else "questions"
    page.expect(figures.get(STOCK, {}).get(units, 0), page.options["pairs"], units)
    if units == "pairs":
        stories.explain_pairs(page)
        page.say("The model was tested after tuning.", stories.twin_sentence(figures["none"]))
        rows = rows[rows["question"].isin(page.options["questions"])]
    key = rows.filter(["pair", "question", "twin", "flipped", "case", "rotation"])
    rows = rows.assign(episode=key.groupby(list(key.columns)).ngroup())
    # A model that is taught the form of a reply has gained, so no answer counts as a wrong one.
    return rows.assign(correct=rows["correct"].eq(True)), "correct", "prompts of the taught kinds"


def _against_stock(page: Page, rows: pd.DataFrame, column: str, units: str) -> str:
    """The answer, from rows under both models."""
    both = contrasts.changes(rows, column, "none", STOCK).rename(columns={0: "tuned", 1: STOCK})
    if both.empty:
        return "This run cannot tell yet: the two models have no answered item in common."
    change, p = contrasts.mean(both, "change"), contrasts.tests(both)["wilcoxon_p"]
    if column == "return":
        name, gain = "return", str(signed(change))
        after, before = (number(contrasts.mean(both, model)) for model in ("tuned", STOCK))
    else:
        name, gain = "accuracy", f"{points(change, 0)} points"
        after, before = (percent(contrasts.rate(both, model)) for model in ("tuned", STOCK))
    page.headline(f"held-out {name}", after)
    page.summary["against_stock"] = {"change": change, "p": p, STOCK: before.value}
    verdict = {1: "Yes", 0: "No gain was shown", -1: "No, it does worse"}[significant(change, p)]
    return (
        f"{verdict}: on {len(both):,} held-out {units}, the {name} goes from {before} to {after}, "
        f"a change of {gain} (p = {p:.2g})."
    )


def _how_to_use(page: Page) -> None:
    options, folder = page.options, str(page.run.path.resolve())
    words = ["relay", "stories", "--agent", folder]
    if role := options.get("role"):
        agent = folder if options.get("team") else f"{role}={folder}"
        words = ["relay", "rollout", "--world", page.world.name, "--role", role, "--agent", agent]
        if settings := settings_of(options):
            words += ["--set", *(f"{name}={json.dumps(value)}" for name, value in settings.items())]
    for name in _NOT_ADOPTED:
        if options.get(name, usual := getattr(VLMOptions, name)) != usual:
            words += [f"--{name.replace('_', '-')}", str(options[name])]
    words += ["--prompts", "THE_SAME_FILE"] if options.get("prompts") else []
    page.say(f"To {'play' if role else 'test'} the trained agent: {shlex.join(words)}")
