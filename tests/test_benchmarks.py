"""The benchmarks run, and their rivals give our answers. Nothing here asserts on time."""

import pytest
import torch
import transformers

import agents
from benchmarks import gpu, matrix, rivals
from benchmarks.__main__ import main
from benchmarks.timing import Cost, Figure


@pytest.mark.parametrize(
    ("theirs", "floor", "verdict"),
    [
        (Cost(3, 3), False, "met"),
        (Cost(3, 1.5), False, "MISSED"),
        (Cost(0.6, 0.6), True, "met"),
        (Cost(0.4, 0.6), True, "MISSED"),
        (None, False, "not installed"),
    ],
)
def test_a_target_must_be_met_on_both_clocks(theirs, floor, verdict):
    assert Figure("work", "peer", Cost(1, 1), theirs, 2, floor).verdict == verdict


def test_one_command_gives_every_row(tiny, capsys):
    sizes = "--cases 1 --peer-rows 2 --episodes 1 --steps 20 --layers 1"
    main([*sizes.split(), "--model", tiny, "--threads", str(torch.get_num_threads())])
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| a")]
    assert len(rows) == 3 + 4 + 1 + len(matrix.RIVALS) + 1
    assert all("times" in row or "not installed" in row for row in rows)
    assert sum("165 answers | hooks" in row and "margins within" in row for row in rows) == 2


def test_a_rival_that_skips_the_edits_is_caught(tiny, monkeypatch):
    def unsteered(agent, prompts, vectors):
        return rivals.by_hooks(agent, prompts, {layer: 0 * one for layer, one in vectors.items()})

    monkeypatch.setattr(matrix, "RIVALS", [matrix.Rival("a cheat", unsteered, 2)])
    with pytest.raises(SystemExit, match="those of a cheat differ"):
        list(matrix.figures(agents.load(tiny, frames=2, frame_size=64), 1, 2))


def test_the_gpu_benchmark_builds_a_model_of_the_stated_size():
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(gpu.config_of("7b")[0])
    assert sum(one.numel() for one in model.parameters()) == pytest.approx(8.29e9, rel=1e-3)


def test_the_gpu_benchmark_runs_at_a_tiny_size(tmp_path, capsys):
    assert gpu.main(["--device", "cpu"]) == 2
    assert gpu.main(["--size", "tiny", "--device", "cpu", "--scratch", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.count("passed") == 4 + 5 + 5
    assert "relay card:" in printed
    assert not list(tmp_path.iterdir())
