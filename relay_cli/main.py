"""The entry point. It imports only what the chosen command needs, so help is quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

COMMANDS = {
    "demo": "the main job, small: probe a model, steer it in closed loop, and report",
    "rollout": "play episodes with any agents",
    "probe": "fit a probe set on a model's heads",
    "steer": "play closed-loop conditions with a probe set",
    "dataset": "write the CARD benchmark's cases",
    "card": "run the CARD cross-axis matrix and its controls",
    "check": "verify a model's fast path against the reference path",
    "report": "rebuild a run's report from its rows",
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
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    _hide_working_folder()
    try:
        from relay_cli.commands import execute

        return execute(command, arguments[1:])
    except KeyboardInterrupt:
        print("\nStopped. Finished work is saved; the same command resumes it.", file=sys.stderr)
        return 130


def _hide_working_folder() -> None:
    """A user's own `eval.py` or `agents/` must not stand in for our packages of those names."""
    here, home = os.getcwd(), os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    if here != home:
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
