"""Options that were given, and can have no effect. None of them passes in silence."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from agents import Agent, VLMOptions
from agents.lm.options import SERVER_OPTIONS
from agents.protocol import abilities_of, identity_of
from eval.core.options import stored
from relay_env import InputError
from relay_runs.folder import Run

# An agent without a model runs as these say anyway.
_TRUE_OF_ANY_AGENT = {"device": "cpu", "dtype": "float32"}
# These only size a model's work, so a command that serves several agents may keep them.
_SIZES = ("frames", "frame_size", "memory", "max_new_tokens", "thinking_tokens", "engine")


def warn_unused(run: Run, options: object, usual: object, names: str, when: str) -> None:
    """Warn of each of the `names` whose value differs between two sets of a command's options."""
    given, default = stored(options), stored(usual)
    for name in names.split():
        if given.get(name) != default.get(name):
            run.warn(f"--{name.replace('_', '-')} has no effect {when}.")


def unused_by(
    team: Mapping[str, Agent], who: str, vlm: VLMOptions, usual: VLMOptions
) -> Iterator[str]:
    """Warnings for a model's options. One that would change the answers is refused instead."""
    given = {name: value for name, value in asdict(vlm).items() if value != getattr(usual, name)}
    identities = [identity_of(a) | {"control": abilities_of(a).control} for a in team.values()]
    # A model reports the device, dtype, engine and revision that it settled on.
    models = [
        identity for identity in identities if identity.keys() >= VLMOptions().identity.keys()
    ]
    served = any("address" in identity for identity in identities)
    if (models or served) and vlm.readout == "generate" and "temperature" in given:
        raise InputError("--temperature needs --readout score; for replies use --reply-temperature")
    writes, sampled = vlm.scaffolded or vlm.readout == "generate", vlm.reply_temperature > 0
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if name in SERVER_OPTIONS:
            if not served:
                yield f"{flag} has no effect on {who}: it is for --agent chat:MODEL."
        elif name == "reasoning_tokens" and not vlm.scaffolded:
            yield f"{flag} has no effect without --reasoning or --memory notes."
        elif name == "restate_chain" and (models or served) and vlm.reasoning != "chain":
            yield f"{flag} has no effect without --reasoning chain."
        elif name.startswith("reply_") and (models or served) and not (writes and sampled):
            yield f"{flag} has no effect, since {who} samples no text."
        elif name == "max_new_tokens" and models and vlm.readout == "score" and not served:
            yield f"{flag} has no effect, since the score read-out writes no reply."
        elif name == "frames" and models and vlm.memory == "all":
            yield f"{flag} has no effect under --memory all."
        elif (
            name == "frame_size"
            and models
            and all(identity.get("obs") == "text" for identity in models)
        ):
            yield f"{flag} has no effect, since {who} gets text and no pictures."
        elif models or any(
            identity.get(name) == value for identity in (*identities, _TRUE_OF_ANY_AGENT)
        ):
            continue
        elif name in _SIZES:
            yield f"{flag} has no effect on {who}."
        else:
            kind = "a local model" if served else "a model"
            said = flag if name == "prompts" else f"{flag} {value}"
            raise InputError(f"{said} is for {kind}, and {who} cannot obey it; leave it out")
