"""What a release wrote and offered, for later releases to be held against.

Run it in an empty folder, with a checkout of the release on PYTHONPATH. It leaves `folders.tar.xz`,
with one small run of each command, and `surface.json`, with every public name and flag.
"""

import contextlib
import inspect
import io
import json
import pkgutil
import re
import shutil
from importlib import import_module
from pathlib import Path

PACKAGES = ("relay_cli", "eval", "train", "interventions", "probes", "agents", "relay_runs")
VLM = "--frame-size 64"
STEER = "--episodes 4 --validation-episodes 2 --random 1"
ROUTING = "--pairs 8 --probe-pairs 8 --map-pairs 2"
TUNE = "--polish 1 --examples 2 --checkpoints 1 --checkpoint-pairs 4"
IMITATE = "--demonstrations 48 --updates 20 --episodes-per-update 4"
MAP = "1a.#2b#..\n3..A..B.G\n"

# `{name}` stands for the folder of an earlier line. All but `report` take their default folder.
LINES = {
    "rollout": "rollout --agent oracle holder_0=timer:9 --episodes 8",
    "traveller": "rollout --agent random --role traveller_0 --episodes 4 --grace None",
    "map": "rollout --agent always-no --layout map.txt --episodes 2",
    "recall": "rollout --world recall --agent always-yes --episodes 4",
    "tmaze3": "rollout --world tmaze3 --agent random --episodes 6",
    "signalling": "rollout --world signalling --agent reference --episodes 4",
    "replies": f"rollout --agent holder_0=tiny --readout generate --max-new-tokens 2 {VLM} "
    "--episodes 2",
    "bfloat16": f"rollout --agent holder_0=tiny --dtype bfloat16 --episodes 2 {VLM}",
    "probe": f"probe --agent tiny --episodes 16 {VLM}",
    "steer": f"steer --agent tiny --probes {{probe}} --alpha 2 10 {STEER} {VLM}",
    "demo": f"demo --agent tiny --probe-episodes 16 {STEER} {VLM}",
    "dataset": "dataset --bases 1 --frame-size 64",
    "card": "card --agent tiny --bases 4 --controls all --control-bases 4 --top 2 --scenes 16 "
    f"--probe-seeds 42 43 {VLM}",
    "card-scripted": "card --agent world-tracker --bases 2",
    "routing": f"routing --agent tiny {ROUTING} {VLM}",
    "validate": "validate --seeds 1 --trained-seeds 1 --pairs 8 --probe-pairs 16",
    "imitation": f"train imitation --world tmaze3 --episodes 6 {IMITATE}",
    "ppo": "train ppo --steps 1 --episodes 2 --width 8 --recurrent --world recall",
    "lora": f"train lora --agent tiny --steps 2 --episodes 2 {TUNE} {VLM}",
    "adapter-probe": f"probe --agent {{lora}} --episodes 16 --kind residual {VLM}",
    "surgery": "surgery --agent {imitation} --layouts 2",
    "signal": f"signal --agent tiny --episodes 8 --probe-episodes 32 --random 1 {VLM}",
    "tuning": "tuning --agent tiny --steps 1 1 1 --episodes 2 --validation-episodes 2 "
    f"--probe-episodes 16 --bases 4 --alpha 1 2 {TUNE} {ROUTING} {VLM}",
    "report": "report {rollout} {steer} {routing} {card-scripted} --out runs/comparison",
}


def printed_by(words):
    from relay_cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        assert main(words) == 0, words
    return out.getvalue()


def flags_of(command):
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", printed_by([*command, "--help"]))))


def parameters_of(value):
    try:
        return list(inspect.signature(value).parameters)
    except (TypeError, ValueError):
        return None


def surface():
    from relay_cli.main import COMMANDS, METHODS

    commands = [*([name] for name in COMMANDS if name != "train"), *(["train", m] for m in METHODS)]
    modules = {}
    for package in map(import_module, (*PACKAGES, "relay_env")):
        inner = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name in (package.__name__, *(found.name for found in inner)):
            if not name.endswith("__main__"):
                module = import_module(name)
                modules[name] = {
                    key: parameters_of(value)
                    for key, value in vars(module).items()
                    if key in getattr(module, "__all__", ())
                    or (
                        key[0] != "_"
                        and callable(value)
                        and getattr(value, "__module__", "") == name
                    )
                }
    return {"flags": {" ".join(words): flags_of(words) for words in commands}, "modules": modules}


def play():
    """`relay play`, with a person who always presses the first key on offer."""
    from relay_env import keyboard

    keyboard.next_key = lambda wanted, wait=True: next(iter(wanted), None)
    printed_by(["play", "--decisions", "--episodes", "2", "--out", "runs/play"])


def record():
    import agents
    import interventions
    import relay_env
    from tests.tiny import save

    save("tiny")
    Path("map.txt").write_text(MAP)
    runs = {}
    for name, line in LINES.items():
        folders = {earlier: run["folder"] for earlier, run in runs.items()}
        words = [word.format_map(folders) for word in line.split()]
        folder = re.search(r"Report: (.+)/report.html", printed_by(words))[1]
        runs[name] = {"words": words, "folder": folder}
    play()
    Path("runs.json").write_text(json.dumps(runs, indent=1))
    arms = tuple(f"believes_{arm}" for arm in ("left", "right", "ahead"))
    mazes = relay_env.episodes(6, world="tmaze3", kind="cued")
    walker = agents.load(runs["imitation"]["folder"])
    classes = interventions.record(walker, mazes, role="walker_0", label=arms, when="choosing")
    classes.save("activations-version-2.safetensors")


def pack():
    """Pages and pictures are made anew from the rest. Paths become relative to the archive."""
    made = ("report.html", "figures", "clips", "tables", "features", ".*")
    # Other folders have files of the same formats.
    repeats = ("tuning-*/**/activations", "tuning-*/**/checkpoints", "tuning-*/**/trainer.*")
    for pattern in (*made, *repeats, "cases/[!b]*", "activations/scenes"):
        for path in list(Path("runs").rglob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for file in Path("runs").rglob("adapter_config.json"):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.move(shutil.make_archive("../folders", "xztar"), ".")


if __name__ == "__main__":
    record()
    pack()
    Path("surface.json").write_text(json.dumps(surface(), separators=(",", ":")) + "\n")
