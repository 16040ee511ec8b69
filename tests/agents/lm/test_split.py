"""The dtype `split`, held against float64 products and against the same weights in float32."""

import json
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch._subclasses import FakeTensorMode

import agents
from agents import Placed, Request, VLMOptions
from agents.lm import split_products
from agents.lm.loading import load_parts
from agents.lm.split_products import split_product, unsplit
from agents.lm.split_weights import SplitWeight, narrow, weight_bytes
from agents.noise import noise_floor
from relay_env import InputError
from tests.agents.vlm.kit import QUESTION, ask, clip, close, differ, make_agent, shift
from tests.tiny import build
from tests.tiny.families import BUILDERS
from tests.tiny.text import TEXT_BUILDERS
from train.lora import Tuner

TWINS = {"smolvlm2", "llava_next_video_mistral", "llama_base"}  # their layers are others' too


@pytest.fixture
def gpu_code(monkeypatch):
    """The code that a GPU runs, with a float32 product standing in for its kernel."""

    def stand_in(plain, *factors, out_dtype=None, **options):
        left, right = factors[-2:]
        assert left.dtype == right.dtype and (out_dtype or left.dtype) == torch.float32
        return plain(*(factor.float() for factor in factors), **options)

    for name in ("mm", "addmm"):
        monkeypatch.setattr(torch, name, partial(stand_in, getattr(torch, name)))
    monkeypatch.setattr(split_products, "_MANY_ROWS", 16)
    monkeypatch.setattr(split_products, "has_split_kernel", lambda _: True)


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rounded(family, held=torch.bfloat16):
    """A tiny model whose weights are exact in bfloat16."""
    model, processor = build(family)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().to(held)
    return model, processor


def shown(agent):
    """A memory of one frame; a text model gets the question alone."""
    return clip(agent, 1) if agent.adapter.sees else ()


def pair(family="smolvlm"):
    """An agent in split, and one in float32 with the same weights."""
    split = make_agent(parts=rounded(family), dtype="split")
    return split, make_agent(parts=rounded(family, torch.float32))


@pytest.mark.parametrize("code", ["cpu", "gpu", "gpu, many rows"])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.bfloat16, 2e-5), (torch.float16, 2e-6)])
def test_a_product_keeps_its_bits_at_any_scale(request, monkeypatch, code, dtype, bound):
    if code != "cpu":
        request.getfixturevalue("gpu_code")
    if code == "gpu, many rows":
        monkeypatch.setattr(split_products, "_MANY_ROWS", 2)
    monkeypatch.setattr(split_products, "_WIDENED_AT_ONCE", 64 * 7)
    x = drawn(6, 64) * torch.tensor([1e-20, 1e-6, 1, 1e6, 1e20, 0])[:, None]
    weight = drawn(40, 64, seed=1).to(dtype).T
    exact = x.double() @ weight.double()
    error = (split_product(x, weight) - exact).abs().amax(1)
    assert (error <= bound * exact.abs().amax(1)).all()
    assert split_product(x[:0], weight).shape == (0, 40)
    assert not split_product(x.fill_diagonal_(torch.inf), weight).isfinite().any()


def test_a_cpu_rounds_as_a_gpu_does_unless_told_not_to(request):
    x, identity = drawn(8, 8), torch.eye(8).bfloat16()
    on_cpu = split_product(x, identity)
    with unsplit():
        assert split_product(x, identity).equal(x)
    request.getfixturevalue("gpu_code")
    assert split_product(x, identity).equal(on_cpu)
    assert not on_cpu.equal(x)


@pytest.mark.skipif(torch.__version__ < "2.10", reason="it has the kernel, but cannot fake it")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [5, 500])
def test_torch_accepts_the_gpus_call(monkeypatch, dtype, rows):
    """Fake CUDA tensors run the kernel's checks of shapes and dtypes."""
    monkeypatch.setattr(split_products, "has_split_kernel", lambda _: True)
    with FakeTensorMode():
        x = torch.empty(rows, 8, device="cuda")
        product = split_product(x, x.new_empty(8, 3, dtype=dtype))
    assert (product.shape, product.dtype, product.is_cuda) == ((rows, 3), torch.float32, True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 5, 500])
def test_a_gpus_own_kernel_keeps_the_bits(dtype, rows):
    x, weight = drawn(rows, 4096).cuda(), drawn(512, 4096, seed=1).to("cuda", dtype).T
    exact = x.double() @ weight.double()
    assert (split_product(x, weight) - exact).abs().max() < 1e-4 * exact.abs().max()


@pytest.mark.parametrize("family", sorted({*BUILDERS, *TEXT_BUILDERS} - TWINS))
def test_every_family_gives_float32s_answers_records_and_gradients(family, gpu_code):
    split, exact = pair(family)
    head = next(name for name in exact.sites if name.startswith("head"))
    edit, sites = Placed(shift(exact, "residual.0", head), "all"), ("residual.2", head)
    answer, expected = (
        ask(agent, shown(agent), edit, record=sites, gradients=sites) for agent in (split, exact)
    )
    close(answer.logits, expected.logits, atol=5e-4)
    for site in sites:
        close(answer.activations[site], expected.activations[site], atol=2e-3)
        close(answer.gradients[site], expected.gradients[site], atol=5e-4)
    assert weight_bytes(split.model) < 0.75 * weight_bytes(exact.model)
    assert split.identity == {**exact.identity, "dtype": "split"}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("family", ["qwen3_vl_moe", "gpt2"])
def test_no_weight_is_widened_for_a_product(family, mode, gpu_code, monkeypatch):
    model, _ = rounded(family)
    narrow(model)
    monkeypatch.setattr("agents.lm.split_weights._widened", pytest.fail)
    with mode():
        embedded = model.get_input_embeddings()(torch.tensor([[5, 6, 7]]))
        logits = model(inputs_embeds=embedded.requires_grad_(torch.is_grad_enabled())).logits
        if torch.is_grad_enabled():
            logits.sum().backward()
    assert logits.dtype == torch.float32


def test_each_matrix_is_held_in_the_narrowest_exact_dtype_and_ties_stay():
    layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))
    for layer, dtype in zip(layers, (torch.bfloat16, torch.float16, torch.float32), strict=False):
        layer.weight.data = drawn(4, 4).to(dtype).float()
    layers[3].weight = layers[0].weight
    before = {name: tensor.clone() for name, tensor in layers.state_dict().items()}
    assert narrow(layers) == 16
    held = [getattr(layer.weight, "stored", layer.weight).dtype for layer in layers]
    assert held == [torch.bfloat16, torch.float16, torch.float32, torch.bfloat16]
    assert layers[3].weight is layers[0].weight
    assert all(tensor.equal(before[name]) for name, tensor in layers.state_dict().items())


def test_a_write_to_a_weight_is_refused_and_never_lost():
    layer = nn.Linear(4, 4).bfloat16().requires_grad_(False)
    narrow(layer)
    weight = layer.to("cpu").float().weight
    for write in (
        lambda: weight.mul_(2),
        lambda: weight[0, 1:].zero_(),
        lambda: weight.data.T[None].zero_(),
        lambda: weight.__setitem__((..., 0), 1.0),
        lambda: torch.add(weight, 1, out=weight),
        lambda: setattr(weight, "data", torch.ones(4, 4)),
        layer.half,
    ):
        with pytest.raises(InputError, match="dtype='float32'"):
            write()
    assert weight.numpy().tolist() == weight.tolist() == weight.stored.tolist()


@pytest.mark.parametrize(
    ("family", "stored", "exception"),
    [
        ("gemma3", torch.bfloat16, None),  # its embeddings' scale is no 16-bit number
        ("qwen3_5_text", torch.bfloat16, "A_log"),
        ("gpt_neox", torch.float16, "embed_out.weight"),  # renamed as it is loaded
        ("gpt2", torch.float32, None),
    ],
)
def test_loading_rounds_nothing_whatever_the_config_says(
    tmp_path, caplog, family, stored, exception
):
    model, processor = build(family)
    model.to(stored).save_pretrained(tmp_path, max_shard_size="200KB")
    processor.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    changed = 0
    for file in tmp_path.glob("*.safetensors") if exception else ():
        tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
        for name in (name for name in tensors if name.endswith(exception)):
            tensors[name], changed = tensors[name].float() * 1.0001, changed + 1
        save_file(tensors, file, {"format": "pt"})
    assert bool(changed) == bool(exception)
    as_read, *_ = load_parts(str(tmp_path), VLMOptions(dtype="split"))
    assert as_read.dtype == (torch.float32 if family == "gpt_neox" else stored)
    split, exact = (agents.load(tmp_path, dtype=d, frame_size=64) for d in ("split", "float32"))
    assert split.identity == {**exact.identity, "dtype": "split"}
    assert all(map(torch.equal, split.model.buffers(), exact.model.buffers()))
    close(*(ask(agent, shown(agent)).logits for agent in (split, exact)), atol=5e-4)
    assert isinstance(split.model.get_input_embeddings().weight, SplitWeight) == (family != "gpt2")
    assert ("stay float32" in caplog.text) == (family in ("gpt_neox", "gpt2"))


def test_the_noise_floor_is_held_against_plain_float32():
    split, exact = pair()
    request = Request(shown(split), QUESTION, (Placed(shift(split, "residual.1")),))
    floor = noise_floor(split, [request])
    assert floor.float32_compared
    assert 0 < floor.effect < 5e-4
    with split.afresh(float32=True):
        close(split.decide([request])[0].logits, exact.decide([request])[0].logits, atol=3e-6)


@pytest.mark.parametrize("family", ["smolvlm", "gpt2"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lora_learns_as_in_float32(family):
    answers = []
    for agent in pair(family):
        request = Request(shown(agent), QUESTION)
        before = agent.decide([request])[0].logits
        tuner = Tuner(agent, steps=3, rank=2, rate=0.01, seed=0)
        list(tuner.run(lambda batch, request=request: (-batch.score([request])[0, 1], {}), 3))
        answers.append(agent.decide([request])[0].logits)
        assert differ(before, answers[-1])
    close(*answers, atol=1e-3)
