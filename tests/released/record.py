"""What each release wrote and offered, for later code to be held against.

Run `python record.py RELEASE` in an empty folder, with a checkout of that release on PYTHONPATH.
Beside that folder it leaves an archive with one small run of each line, and `flags.txt`.
"""

import contextlib
import io
import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

HERE = Path(__file__).parent
ARCHIVES = {"9c787d3": "folders.tar.xz", "0c78956": "folders-0c78956.tar.xz"}
VLM = "--frame-size 64"
STEER = "--episodes 4 --validation-episodes 2 --random 1"
ROUTING = "--pairs 8 --probe-pairs 8 --map-pairs 2"
TUNE = "--polish 1 --examples 2 --checkpoints 1 --checkpoint-pairs 4"
IMITATE = "--demonstrations 48 --updates 20 --episodes-per-update 4"
WITNESS = "--world witness --agent holder_0=llama"
NO_VERDICT = "--routing-pairs 0"
MAP = "1a.#2b#..\n3..A..B.G\n"
STUDY = """\
command: rollout
options:
  world: recall
  episodes: 2
grid:
  seed: [0, 1]
  agent: [random, always-yes]
  set:
    delay: [2]
"""
WORDINGS = """\
command: rollout
options: {world: witness, agent: holder_0=llama, episodes: 2}
grid:
  prompts: [null, hint.yaml]
"""

# `{name}` stands for the folder of an earlier line, and `{server}` for the address of `answer`.
# A line without --out takes its default folder.
FIRST = {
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
SECOND = {
    "witness": f"rollout {WITNESS} --episodes 4 --test-seed 1",
    "mixed": f"rollout --agent holder_0=tiny --episodes 2 --max-cycles 24 {VLM}",
    "scaffold": f"rollout {WITNESS} --episodes 2 --reasoning chain --reasoning-tokens 2",
    "schelling": "rollout --world schelling --agent random --episodes 4",
    "taste": "rollout --world taste --agent random --episodes 4",
    "directions": "rollout --world directions --set items=directions.csv --episodes 4",
    "own-world": "rollout --world doors.py:SPEC --agent random --episodes 4",
    "chat": "rollout --world witness --agent holder_0=chat:m --episodes 4 --base-url {server} "
    "--out runs/chat",
    "behaviour": "routing --world witness --agent chat:m --obs text --pairs 8 --base-url {server} "
    "--out runs/behaviour",
    "apart": "probe --world witness --set ask=reality --agent llama --episodes 32 --apart reality "
    "--kind residual --along",
    "das": "probe --agent wired.py:routed --method das --episodes 40",
    "write": f"steer --agent wired.py:routed --probes {{das}} {STEER}",
    "das-routing": "routing --agent wired.py:routed --probes {das} --pairs 8",
    "axes": f"steer --agent tiny --probes runs/card-33e421 --axis belief knowledge {STEER} {VLM} "
    "--max-cycles 24 --dtype float32",
    "showcase": f"showcase --stock tiny --tuned tiny --layer 1 --pairs 4 --episodes 2 {VLM} "
    "--dtype float32",
    "audit": "stories --pairs 6",
    "stories": "stories stories.jsonl --agent llama",
    "router": "stories --agent story_readers.py:with_router --router --router-stories 4 "
    f"--router-steps 2 --pairs 2 {NO_VERDICT}",
    "train-stories": "train stories --agent llama --steps 2 --examples 1 --pairs 1 --rank 2 "
    "--checkpoints 1",
    "agents": f"stories --agent llama {{train-stories}} --pairs 2 {NO_VERDICT}",
    "grid": "run study.yaml",
    "wordings": "run wordings.yaml",
    "rerun": "rerun {taste} --out runs/again",
}
LINES = FIRST | SECOND


def answer(asked):
    """The server of the chat agent: it names the first or the last option that it is offered."""
    options = re.findall(r"\b(?:Yes|No)\b", asked.text) or ["Yes"]
    return options[0] if len(asked.text) % 2 else options[-1]


def printed_by(words):
    from relay_cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        assert main(words) == 0, words
    return out.getvalue()


def flags_of(command):
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", printed_by([*command, "--help"]))))


def record(lines, server=""):
    """Each line's words and folder, by its name."""
    runs = {}
    for name, line in lines.items():
        folders = {earlier: run["folder"] for earlier, run in runs.items()}
        words = [word.format_map(folders | {"server": "{server}"}) for word in line.split()]
        printed = printed_by([word.format(server=server) for word in words])
        runs[name] = {"words": words, "folder": re.search(r"Report: (.+)/report.html", printed)[1]}
    return runs


def own_study():
    """A study that a user writes in Python."""
    import agents
    from eval.study import open_study

    with open_study("Squares", {"holder_0": agents.load("always-yes")}, episodes=2) as study:
        study.play()
        study.each({"two": 2, "three": 3}, lambda number: {"square": number**2})
    return study.run.path


def first_release():
    import agents
    import interventions
    import relay_env
    from relay_env import keyboard
    from tests.tiny import save

    save("tiny")
    Path("map.txt").write_text(MAP)
    runs = record(FIRST)
    keyboard.next_key = lambda wanted, wait=True: next(iter(wanted), None)
    printed_by(["play", "--decisions", "--episodes", "2", "--out", "runs/play"])
    Path("runs.json").write_text(json.dumps(runs, indent=1))
    arms = tuple(f"believes_{arm}" for arm in ("left", "right", "ahead"))
    mazes = relay_env.episodes(6, world="tmaze3", kind="cued")
    walker = agents.load(runs["imitation"]["folder"])
    classes = interventions.record(walker, mazes, role="walker_0", label=arms, when="choosing")
    classes.save("activations-version-2.safetensors")


def second_release():
    """It builds on the first release's archive, and leaves out what that holds."""
    import tests
    from eval.commands import COMMANDS
    from relay_env.stories import generated
    from relay_env.stories.files import CLEAN_FILE, clean_files
    from tests.standin import serving
    from tests.tiny import save

    with tarfile.open(HERE / ARCHIVES["9c787d3"]) as archive:
        archive.extractall(filter="data")
    earlier = [path for path in (*Path().iterdir(), *Path("runs").iterdir()) if path.name != "runs"]
    save("llama", "llama")
    checkout = Path(next(iter(tests.__path__))).parent
    users_files = ("examples/doors.py", "examples/directions.csv", "examples/prompts/hint.yaml")
    for name in (*users_files, "tests/wired.py", "tests/story_readers.py"):
        shutil.copy(checkout / name, ".")
    Path("stories.jsonl").write_bytes(clean_files(generated(16, orders=[1]))[CLEAN_FILE])
    Path("study.yaml").write_text(STUDY)
    Path("wordings.yaml").write_text(WORDINGS)
    with serving(answer) as server:
        runs = record(SECOND, server.url)
    runs["own-study"] = {"folder": str(own_study())}
    Path("runs-0c78956.json").write_text(json.dumps(runs, indent=1))
    for path in earlier:
        remove(path)
    lines = (f"{name}: {' '.join(flags_of(name.split()))}\n" for name in COMMANDS)
    Path("../flags.txt").write_text("".join(lines))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def pack(name):
    """Pages and pictures are made anew from the rest. Paths become relative to the archive."""
    made = ("report.html", "figures", "clips", "tables", "features", ".*")
    # Other folders have files of the same formats.
    repeats = ("tuning-*/**/activations", "tuning-*/**/checkpoints", "tuning-*/**/trainer.*")
    for pattern in (*made, *repeats, "cases/[!b]*", "activations/scenes"):
        for path in list(Path("runs").rglob(pattern)):
            remove(path)
    shutil.rmtree("__pycache__", ignore_errors=True)
    for file in (*Path("runs").rglob("*config.json"), *Path().glob("runs*.json")):
        text = file.read_text().replace(f"{Path.cwd()}/", "").replace(f"{HERE}/", "")
        file.write_text(text.replace(str(Path.cwd()), "."))
    shutil.make_archive(f"../{name.removesuffix('.tar.xz')}", "xztar")


if __name__ == "__main__":
    {"9c787d3": first_release, "0c78956": second_release}[sys.argv[1]]()
    pack(ARCHIVES[sys.argv[1]])
