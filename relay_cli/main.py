"""The entry point. It imports only what the chosen command needs, so help is quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

COMMANDS = {
    "demo": "the main job, small: probe a model, steer it in closed loop, and report",
    "rollout": "play episodes with any agents",
    "play": "take a role yourself, with the keyboard",
    "probe": "fit a probe set on a model's heads",
    "steer": "play closed-loop conditions with a probe set",
    "dataset": "write the CARD benchmark's cases",
    "card": "run the CARD cross-axis matrix and its controls",
    "routing": "decide whether a belief is routed to action",
    "validate": "try the routing verdict on agents whose wiring is known",
    "train": "train an agent: imitation, ppo or lora",
    "tuning": "ask whether teaching a VLM the belief makes it act on it",
    "surgery": "run the belief-edit studies on recurrent agents",
    "signal": "run the signalling and deception study",
    "check": "verify a model's fast path against the reference path",
    "report": "rebuild a run's report from its rows, or compare runs",
}
METHODS = {
    "imitation": "a small recurrent agent copies the world's expert (the default)",
    "ppo": "PPO or RecurrentPPO, for one role or for the whole team",
    "lora": "tune a VLM on beliefs, on actions, or on the team's return",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        "relay", description="Does an agent act on what it believes about its partner?"
    )
    parser.add_argument(
        "--version", action="version", version=f"relay-chain {version('relay-chain')}"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    methods = commands.choices["train"].add_subparsers(dest="method", metavar="METHOD")
    for name, summary in METHODS.items():
        methods.add_parser(name, help=summary)
    if arguments[:1] == ["train"] and not _names_method(arguments[1:]):
        arguments.insert(1, "imitation")
    words = arguments[: 2 if arguments[:1] == ["train"] else 1]
    parser.parse_args(words or ["--help"])
    _hide_working_folder()
    try:
        from relay_cli.commands import execute

        return execute(" ".join(words), arguments[len(words) :])
    except KeyboardInterrupt:
        print("\nStopped. Finished work is saved; the same command resumes it.", file=sys.stderr)
        return 130


def _names_method(arguments: Sequence[str]) -> bool:
    """A request for help counts too: it lists the methods."""
    return bool(arguments) and (arguments[0] in ("-h", "--help") or arguments[0][:1] != "-")


def _hide_working_folder() -> None:
    """A user's own `eval.py` or `agents/` must not stand in for our packages of those names."""
    here, home = os.getcwd(), os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    if here != home:
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
