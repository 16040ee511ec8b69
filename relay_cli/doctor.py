"""`relay doctor`: what this machine has, and what to do about anything that is amiss."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions, requires
from typing import NamedTuple

from packaging.requirements import Requirement

from relay_cli.environment import hidden_packages
from relay_runs import hardware

SUMMARY = "show this machine's devices, threads, models and packages, and what to do about each"
_RIVALS = {"pygame": "pygame-ce"}  # each pair installs the same files


class Finding(NamedTuple):
    """A `fault` stops some command from working. Other `advice` may be ignored."""

    topic: str
    found: str
    advice: str = ""
    fault: bool = False


def doctor() -> int:
    """Prints the findings, and returns 1 if there is a fault."""
    findings = list(_packages())
    if not any(finding.topic == "names" for finding in findings):  # these import our packages
        findings = [*_devices(), _threads(), _models(), *findings]
    for topic, observed, advice, fault in findings:
        print(f"{topic:<9} {'FAULT: ' * fault}{observed}" + f"\n{'':<9} {advice}" * bool(advice))
    return int(any(finding.fault for finding in findings))


def _driver() -> list[list[str]]:
    """The name, memory and driver version of each NVIDIA GPU."""
    asked = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        lines = subprocess.check_output(asked, text=True, timeout=60).splitlines()
        return [line.split(", ") for line in lines]
    return []


def _devices() -> Iterator[Finding]:
    gpus = _driver()
    yield Finding("driver", f"NVIDIA {gpus[0][-1]}" if gpus else "no NVIDIA driver answers")
    try:
        import torch
        import torchvision  # noqa: F401

        from agents.lm.precision import resolve_dtype
    except (ImportError, OSError, RuntimeError) as error:
        advice = "Install torch and torchvision in one command, so that their versions match."
        yield Finding("torch", f"cannot be used: {error}", advice, True)
        return
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    yield Finding("torch", f"{torch.__version__}, {build}")
    if device.type == "cuda":
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        yield Finding(
            "devices", "; ".join(f"{c.name}, {c.total_memory / 1e9:.0f} GB" for c in cards)
        )
    elif gpus and hardware.gpus():
        advice = (
            "Install a torch built for the CUDA version that nvidia-smi shows, or for an older "
            "one; or update the driver; or pass --device cpu."
        )
        yield Finding("devices", f"torch cannot use this machine's {gpus[0][0]}", advice, True)
    else:
        advice = "Models of up to about 500M weights are practical. For a 7B model, use a GPU."
        yield Finding("devices", device.type, advice if device.type == "cpu" else "")
    dtype = resolve_dtype("auto", [device])
    why = {
        "split": "16-bit weights, with float32's answers",
        "float32": "split is faster only on NVIDIA's GPUs from the A100 on",
    }
    advice = "If memory is short, --dtype split halves the weights and keeps the answers."
    yield Finding("dtype", f"{dtype}: {why[dtype]}", advice if dtype == "float32" else "")


def _threads() -> Finding:
    cores, free, wanted = hardware.cores(), hardware.free_cores(), os.environ.get("OMP_NUM_THREADS")
    finding = f"cores: {cores}, of which {free} can be had now; "
    if not wanted:
        advice = "Each command looks again when it starts. Set OMP_NUM_THREADS to decide yourself."
        return Finding("threads", f"{finding}threads: {hardware.fewer_threads() or 'all'}", advice)
    advice = "The threads would wait for each other. Lower OMP_NUM_THREADS, or unset it."
    return Finding(
        "threads", f"{finding}OMP_NUM_THREADS={wanted}", advice * (hardware.threads() > free)
    )


def _models() -> Finding:
    from huggingface_hub import CacheNotFound, scan_cache_dir

    from eval.core.options import DEMO_MODEL

    sizes = {}
    with suppress(CacheNotFound):
        repos = [repo for repo in scan_cache_dir().repos if repo.repo_type == "model"]
        sizes = {repo.repo_id: repo.size_on_disk for repo in repos}
    listing = ", ".join(f"{name} ({size / 1e9:.1f} GB)" for name, size in sorted(sizes.items()))
    advice = f"The demo downloads its model. For a node with no network: hf download {DEMO_MODEL}"
    return Finding("models", listing or "none is cached", advice * (DEMO_MODEL not in sizes))


def _installed(name: str) -> str | None:
    return next((package.version for package in distributions(name=name)), None)


def _packages() -> Iterator[Finding]:
    faults = [Finding("names", clash, fault=True) for clash in hidden_packages()]
    for rival, ours in _RIVALS.items():
        if _installed(rival) and _installed(ours):
            advice = f"pip uninstall {rival} {ours}, and then pip install {ours}"
            faults.append(Finding("packages", f"{rival} has overwritten {ours}", advice, True))
    for needed in map(Requirement, requires("relay-chain") or ()):
        version = _installed(needed.name)
        if not needed.marker and not (version and needed.specifier.contains(version, True)):
            finding = f"{needed.name} is {version or 'not installed'}"
            faults.append(Finding("packages", finding, f"pip install '{needed}'", True))
    python = sys.version.split()[0]
    yield from faults or [Finding("packages", f"Python {python}; no clashes, and none too old")]
