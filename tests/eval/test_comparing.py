import csv
import json
import re
import shutil
from itertools import product
from urllib.parse import unquote

import numpy as np
import pytest
from matplotlib.colors import to_rgba_array
from scipy import stats
from scipy.spatial.distance import pdist

from eval.core.options import RunOptions
from eval.report.charts import COLOURS, curves, dots
from eval.report.entries import Entry
from eval.report.page import Page
from eval.report.publishing import build_report
from eval.report.seeds import seed_means, standing
from eval.studies.signalling.study import Signalling, signal
from relay_cli.printing import print_report
from relay_runs.report import Report, Table
from tests.reviewed import played, relay


def table(folder, name="comparison"):
    with (folder / "tables" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Their summaries are empty, so the figures must come from the rows."""
    top = tmp_path_factory.mktemp("runs")
    made = [
        played(top / "a", "oracle", 6),
        played(top / "b", "always-no", 4),
        played(top / "c", "always-no", 4, seed=1),
        played(top / "d", "always-no", 4, grace=2),
    ]
    for run in made:
        (run.path / "summary.json").write_text('{"format_version": 1}')
    return top, made


def test_runs_stand_in_one_table_and_are_paired_only_on_the_same_episodes(runs, tmp_path):
    made = runs[1]
    assert relay("report", *(run.path for run in made), "--out", tmp_path) == 0
    returns = [np.array([row["return"] for row in run.rows()]) for run in made]
    lines = table(tmp_path)
    assert [(one["run"], one["agent"], one["n"]) for one in lines[:2]] == [
        ("a", "oracle", "6"),
        ("b", "always-no", "4"),
    ]
    for line, own in zip(lines, returns, strict=True):
        assert float(line["return"]) == pytest.approx(own.mean(), abs=0.0051)
        assert float(line["return, FB"]) == pytest.approx(own[1::2].mean(), abs=0.0051)
    summary = json.loads((tmp_path / "summary.json").read_text())
    change = summary["compared"][1]["against_first"]["value"]
    assert change == pytest.approx((returns[1] - returns[0][:4]).mean())
    assert [bool(one["against the first"]) for one in lines] == [False, True, False, False]
    assert "differ in their world" in summary["findings"][0]
    differing = table(tmp_path, "options-that-differ")
    assert [(one["seed"], one["grace"]) for one in differing[2:]] == [("1", ""), ("0", "2")]
    pdf = (tmp_path / "figures" / "returns.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_a_folder_of_runs_is_compared_and_the_comparison_is_rebuilt_after_a_move(runs, tmp_path):
    for name in "ab":
        shutil.copytree(runs[0] / name, tmp_path / "old" / name)
    assert relay("report", tmp_path / "old", "--out", tmp_path / "old" / "both") == 0
    new = (tmp_path / "old").rename(tmp_path / "new")
    before = table(new / "both")
    shutil.rmtree(new / "both" / "tables")
    assert relay("report", new / "both") == 0
    assert table(new / "both") == before
    assert [one["run"] for one in before] == ["a", "b"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("a b --out c", "something other than a comparison"),
        ("a b --out .", "something other than a comparison"),
        ("a b --out a/rows.jsonl", "something other than a comparison"),
        ("a b --condition bridge", "no run has the condition 'bridge'"),
        ("a b --episode test-0-TB", "one run"),
        ("a --condition none", "for comparing"),
        ("a nowhere", "not a run folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_overwritten(runs, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(runs[0])
    before = {one: one.read_bytes() for one in runs[0].rglob("*.json*")}
    assert relay("report", *flags.split()) == 2
    assert cause in capsys.readouterr().err
    assert before == {one: one.read_bytes() for one in runs[0].rglob("*.json*")}


def test_a_report_shows_only_the_measures_of_its_world(tmp_path):
    maze = build_report(played(tmp_path / "m", count=1, world="tmaze", role="walker_0"))
    chain = build_report(played(tmp_path / "c", count=1))
    assert chain.blocks[1].columns == ("condition", "return", "delay", "early releases", "success")
    assert chain.blocks[1].title.startswith("TB")
    assert maze.blocks[1].title == "All episodes"
    assert {"success", "scouted"} <= set(maze.blocks[1].columns)
    assert not {"delay", "early releases"} & set(maze.blocks[1].columns)


def test_a_wide_table_is_printed_in_parts_with_whole_cells(capsys, tmp_path):
    cells = [f"{n}.25 [-0.11, 0.44]" for n in range(12)]
    wide = Table("Wide", ["run", *"abcdefghijkl"], [["[red]mine", *cells]], headline=True)
    print_report(Report("", blocks=[wide]), tmp_path)
    printed = capsys.readouterr().out
    assert all(cell in printed for cell in cells)
    assert printed.count("[red]mine") == 3


def test_a_study_with_few_traced_rows_gives_its_verdict_and_no_returns(runs, tmp_path):
    study = played(tmp_path / "study")
    study.append([{"episode": "other", "condition": "none", "return": -9.0}])
    (study.path / "summary.json").write_text('{"verdict": "routed"}')
    assert relay("report", study.path, runs[0] / "a", "--out", tmp_path / "both") == 0
    lines = [(one["verdict"], bool(one["return"])) for one in table(tmp_path / "both")]
    assert lines == [("routed", False), ("", True)]


def test_the_interval_of_a_share_across_seeds_stays_between_0_and_100(tmp_path):
    shares = [0.0, 1.0, 1.0]
    made = [played(tmp_path / f"no-{seed}", "always-no", 2, seed=seed) for seed in range(3)]
    for run, share in zip(made, shares, strict=True):
        (run.path / "summary.json").write_text(json.dumps({"probes": {"reader": share}}))
    assert relay("report", *(run.path for run in made), "--out", tmp_path / "out") == 0
    low, high = stats.ttest_1samp(shares, 0).confidence_interval()
    assert low < 0 and high > 1
    line = table(tmp_path / "out", "means-across-seeds")[-1]
    assert [float(line[f"probe accuracy {end} (%)"]) for end in ("low", "high")] == [0, 100]


def test_a_comparison_averages_seeds_states_its_finding_and_links_its_runs(tmp_path):
    top = tmp_path / "my runs"
    made = [played(top / f"no-{seed}", "always-no", 2, seed=seed) for seed in range(3)]
    made.append(played(top / "007", "always-yes", 2))
    for run in made:
        (run.path / "summary.json").write_text('{"answer": "Its own."}')
        (run.path / "report.html").touch()
    out = tmp_path / "out"
    assert relay("report", *(run.path for run in made), "--out", out) == 0
    means = [np.mean([row["return"] for row in run.rows()]) for run in made]
    together, alone = table(out, "means-across-seeds")
    interval = stats.ttest_1samp(means[:3], 0).confidence_interval()
    found = [float(together[name]) for name in ("seeds", "return", "return low", "return high")]
    assert found == pytest.approx([3, np.mean(means[:3]), *interval], abs=1e-4)
    assert (alone["variant"], alone["seeds"]) == ("007", "1")
    answer = json.loads((out / "summary.json").read_text())["answer"]
    assert f"highest for no-0 and 2 more, {np.mean(means[:3]):.2f}" in answer
    assert f"lowest for 007, {means[3]:.2f}" in answer and "may be chance" in answer
    links = re.findall(r'<a href="([^"]+)"', (out / "report.html").read_text())
    assert {(out / unquote(link)).resolve().parent for link in links} == {run.path for run in made}

    assert relay("report", made[0].path, made[3].path, "--out", out) == 0
    assert not (out / "tables" / "means-across-seeds.csv").exists()


@pytest.mark.parametrize("variants", [1, 2])
def test_seeds_are_plotted_by_the_studys_headline_with_a_ring_for_each(
    tmp_path, monkeypatch, variants
):
    drawn, made = {}, []
    monkeypatch.setattr(
        "eval.report.page.saved", lambda chart, _, name: drawn.setdefault(name, chart)
    )
    for agent, seed in product(("always-no", "oracle")[:variants], range(3)):
        made.append(run := played(tmp_path / f"{agent}-{seed}", agent, 2, seed=seed))
        headline = {"effect": {"value": seed + 10 * len(agent)}}
        (run.path / "summary.json").write_text(json.dumps({"headline": headline}))
    entries = [Entry.of(run.path.name, run) for run in made]
    groups = {entries[k].name: entries[k : k + 3] for k in range(0, len(entries), 3)}
    page = Page(made[0])
    answer = standing(page, seed_means(page, groups), entries, "across seeds")
    assert "effect" in answer and "91.00" in answer and page.blocks[0].title == "The effect"
    [rings] = (line for line in drawn["headline"].axes[0].lines if line.get_mfc() == "none")
    assert sorted(rings.get_xdata()) == [60, 61, 62, 90, 91, 92][-3 * variants :]


def test_each_of_a_runs_players_is_named_and_ranked_as_itself(tmp_path):
    both, other = played(tmp_path / "both", "oracle"), played(tmp_path / "other", "always-no")
    both.append(
        {**row, "condition": "stock"} for row in played(tmp_path / "x", "always-yes").rows()
    )
    (both.path / "summary.json").write_text('{"players": {"stock": "always-yes"}}')
    (other.path / "summary.json").write_text("{}")
    assert relay("report", both.path, other.path, "--out", tmp_path / "out") == 0
    assert [line["agent"] for line in table(tmp_path / "out")] == [
        "oracle",
        "always-yes",
        "always-no",
    ]
    assert "lowest for both: stock" in (tmp_path / "out" / "summary.json").read_text()


def test_figures_fit_a_papers_columns_in_colours_that_stay_apart():
    one, two = dots({"a": 1}, "x"), curves({(panel, "s", 1): 1 for panel in "ab"}, "x")
    assert (one.get_figwidth(), two.get_figwidth()) == (3.3, 6.8)
    # Machado, Oliveira and Fernandes (2009): protanopia and deuteranopia, in linear RGB.
    for seen in (
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    ):

        def closest(colours, seen=seen):
            linear = to_rgba_array(colours)[:, :3] ** 2.2 @ np.transpose(seen)
            return pdist(linear.clip(0, 1) ** (1 / 2.2)).min()

        assert closest(COLOURS) > 0.15 > closest([f"C{k}" for k in range(len(COLOURS))])


def test_long_names_leave_room_for_the_plot():
    estimate = {"value": 0, "low": -1, "high": 1}
    figure = dots({"w" * 300: estimate, "short": estimate}, "return")
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().width > 0.4


def test_twins_that_no_group_tells_apart_get_a_table(tmp_path):
    report = build_report(played(tmp_path, "always-yes", 2, world="recall"))
    [twins] = (block for block in report.blocks if block.title == "Each twin apart")
    early = {row[0]: row[twins.columns.index("early releases")].value for row in twins.rows}
    assert early == {"crossed": 0, "turned back": 1}


def test_a_signalling_run_is_compared_by_its_players_and_its_own_score(runs, tmp_path):
    options = Signalling(("subject_0=random",), 8, ablations=False, run=RunOptions(tmp_path / "s"))
    run = signal(options)
    assert relay("report", run.path, runs[0] / "a", "--out", tmp_path / "both") == 0
    lines = {line["agent"]: line for line in table(tmp_path / "both")}
    share = 100 * np.mean(
        [r["conforms"] for r in run.rows() if r["condition"] == "random to reference"]
    )
    assert float(lines["random to reference"]["TOCS (%)"]) == share
    assert float(lines["reference to reference"]["TOCS as Subject (%)"]) == share


def test_the_terminal_gets_the_short_version(capsys, tmp_path):
    tables = [Table(title, ["a"], [[1]], headline=True) for title in ("First", "Second")]
    report = Report("", ["Detail."], tables, warnings=[f"w{n}." for n in range(7)])
    report.open_with("Asked?", "Answered.")
    print_report(report, tmp_path)
    printed = capsys.readouterr().out
    wanted = ("Asked?", "Answered.", "w0.", "Further warnings, on the page: 2", "First", "Report:")
    assert sorted(wanted, key=printed.index) == list(wanted)
    assert "Second" not in printed and "Detail." not in printed
