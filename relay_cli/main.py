"""The entry point. It imports only what the chosen command needs, so help is quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `relay` with these arguments, or with the process's own. Returns the exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        "relay",
        description="Does an agent act on what it believes about its partner?",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    release = f"relay-chain {version('relay-chain')}"
    parser.add_argument("--version", action="version", version=release)
    _hide_working_folder()
    if not {"-h", "--help", "--slurm", "doctor"} & set(arguments):  # a job has other cores
        _choose_threads()
    from relay_cli import doctor
    from relay_cli.environment import prepare_environment
    from relay_env import InputError

    if arguments == ["doctor"]:
        return doctor.doctor()
    try:
        prepare_environment()
    except InputError as error:
        print(f"relay: {error}", file=sys.stderr)
        return 2
    from eval.commands import COMMANDS, GROUPS

    summaries = {name: command.summary for name, command in COMMANDS.items()}
    summaries["doctor"] = doctor.SUMMARY
    groups = {title: list(commands) for title, commands in GROUPS.items()}
    groups[next(reversed(groups))].append("doctor")
    parser.epilog = "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:<17}{summaries[name]}" for name in names)])
        for title, names in groups.items()
    )
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, help="one of those below"
    )
    methods = commands.add_parser("train").add_subparsers(dest="method", metavar="METHOD")
    for name, summary in summaries.items():
        if name.startswith("train "):
            methods.add_parser(name.removeprefix("train "), help=summary)
        else:
            commands.add_parser(name, description=summary)
    if arguments[:1] == ["train"] and not _names_method(arguments[1:]):
        arguments.insert(1, "imitation")
    words = arguments[: 2 if arguments[:1] == ["train"] else 1]
    parser.parse_args(arguments if words == ["doctor"] else words or ["--help"])
    try:
        from relay_cli.commands import execute

        return execute(" ".join(words), arguments[len(words) :])
    except KeyboardInterrupt:
        print("\nStopped. Finished work is saved; the same command resumes it.", file=sys.stderr)
        return 130


def _choose_threads() -> None:
    """Threads on busy cores spend their time waiting for each other.

    NumPy and torch read the variable when they are imported, so after that it is left alone.
    """
    from relay_runs.hardware import fewer_threads

    undecided = "OMP_NUM_THREADS" not in os.environ and "numpy" not in sys.modules
    if undecided and (count := fewer_threads()):
        os.environ["OMP_NUM_THREADS"] = str(count)


def _names_method(arguments: Sequence[str]) -> bool:
    """A request for help counts too: it lists the methods."""
    return bool(arguments) and (arguments[0] in ("-h", "--help") or arguments[0][:1] != "-")


def _hide_working_folder() -> None:
    """A user's own `eval.py` or `agents/` must not stand in for our packages of those names."""
    here, home = os.getcwd(), os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    if here != home:
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
