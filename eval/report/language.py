"""What any run of a language model adds to its report: its evidence, wording and tokens."""

from agents.chat.cache import TABLE, described, usage_of
from agents.lm.wording import ORIGINAL, Wording
from agents.scaffolds.drafts import CUT_OFF
from eval.report.evidence import evidence_report
from relay_runs.folder import Run
from relay_runs.report import Report, Table


def language_report(run: Run) -> Report:
    """Empty, unless the run had a language model."""
    report, agents = evidence_report(run), run.config["agents"].values()
    if prompts := next((agent["prompts"] for agent in agents if "prompts" in agent), None):
        report.blocks.append(_reworded(Wording.read(prompts)))
    if usage := usage_of(run.rows(TABLE)):
        report.findings.append(described(usage))
        report.summary["usage"] = dict(usage)
    if any("reasoning" in agent or agent.get("memory") == "notes" for agent in agents):
        decisions = (made for row in run.rows() for made in row.get("decisions", [row]))
        cut = [CUT_OFF in made["reasoning"] for made in decisions if made.get("reasoning")]
        if any(cut):
            report.warnings.append(
                f"Before {sum(cut):,} of {len(cut):,} answers, some note or reasoning was cut off. "
                "A larger --reasoning-tokens leaves more room."
            )
    return report


def _reworded(wording: Wording) -> Table:
    whole = {"every briefing": wording.briefing, "every question": wording.question}
    changes = [*wording.replace.items(), *(own for own in whole.items() if own[1] != ORIGINAL)]
    lines = [{"the world's words": old, "what the model got": new} for old, new in changes]
    note = "This run had --prompts. Any question that the tables above quote is the world's own."
    return Table.of("The wording", lines, note)
