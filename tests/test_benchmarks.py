"""The benchmarks run, and their rivals give our answers. Nothing here asserts on time."""

import pytest
import torch
import transformers

import agents
from agents.lm.split_weights import weight_bytes
from benchmarks import gpu, matrix, memory, on_meta, rivals, roofline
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


@pytest.mark.skipif(torch.__version__ < "2.10", reason="it has no split product on meta tensors")
def test_qwen_32b_answers_on_one_card_in_split():
    model = on_meta.prepared(on_meta.qwen_32b(), "split")
    assert model.num_parameters() == pytest.approx(33.45e9, rel=1e-3)
    assert weight_bytes(model) + memory.CACHES + memory.answering_bytes(model) < memory.H100


def test_the_estimate_charges_a_product_its_arithmetic_and_a_sum_its_bytes():
    x = torch.empty(4096, 4096, device="meta", dtype=torch.bfloat16)
    for work, seconds in ((torch.mm, 2 * 4096**3 / 989e12), (torch.add, 6 * 4096**2 / 3.35e12)):
        with roofline.Clock() as clock:
            work(x, x.T)
        assert clock.seconds == pytest.approx(seconds)


def test_the_gpu_benchmark_runs_at_a_tiny_size(tmp_path, capsys):
    assert gpu.main(["--device", "cpu"]) == 2
    assert gpu.main(["--size", "tiny", "--device", "cpu", "--scratch", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.count("passed") == 4 + 5 + 5
    assert "relay card:" in printed and "| bfloat16 |" in printed
    assert not list(tmp_path.iterdir())
