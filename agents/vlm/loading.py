"""Loading a VLM onto the hardware at hand."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError
from safetensors import SafetensorError
from transformers.utils import cached_file

from agents.vlm.agent import VLMAgent
from agents.vlm.devices import choose_devices, choose_dtype, gist, share_out
from agents.vlm.options import VLMOptions
from agents.vlm.precision import HALVE, resolve_dtype
from relay_env import InputError

_log = logging.getLogger(__name__)


def load_vlm(name: str, options: VLMOptions) -> VLMAgent:
    """Weights come from safetensors only, and no code of the checkpoint's is run."""
    devices = choose_devices(options.device)
    options = replace(options, dtype=resolve_dtype(options.dtype, devices))
    dtype = choose_dtype(options.dtype, devices[0])
    source = {"revision": options.revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **source)
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise InputError(f"it is a {config.model_type} model, not a vision-language model")
        processor = transformers.AutoProcessor.from_pretrained(name, **source)
        if not getattr(processor, "chat_template", None):
            raise InputError("its processor has no chat template; use an instruction-tuned model")
        model, report = transformers.AutoModelForImageTextToText.from_pretrained(
            name,
            dtype=dtype,
            device_map=_device_map(config, dtype, devices),
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused below, with a message that names the weight
            **source,
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise InputError(f"cannot load the model {name!r}: {_remedy(error, name)}") from None
    except torch.OutOfMemoryError:
        halve = f", or {HALVE}" if dtype == torch.float32 else ""
        raise InputError(
            f"the model {name!r} does not fit on {devices[0]}; use several GPUs, as in "
            f"--device cuda:0,cuda:1{halve}"
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"the checkpoint {name!r} lacks {len(missing)} weights, such as {missing[0]}"
        )
    if misfits := sorted(key for key, *_ in report["mismatched_keys"]):
        raise InputError(f"in {name!r}, the shape of {misfits[0]} does not match the config")
    if not Path(name).is_dir():
        snapshot = Path(cached_file(name, "config.json", revision=options.revision)).parent
        options = replace(options, revision=snapshot.name)
    agent = VLMAgent(model.requires_grad_(False), processor, options, name)
    if not agent.adapter.packs:
        _log.warning(
            "%s models have no adapter, and take the slow reference path", config.model_type
        )
    return agent


def _remedy(error: Exception, name: str) -> str:
    """The hub's own error lies behind that of transformers, which gives advice for Python code."""
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error.__cause__, GatedRepoError):
        return f"it is gated. Ask for access at https://huggingface.co/{name}, then {log_in}"
    if isinstance(error.__cause__, RepositoryNotFoundError):
        return f"it is neither a folder nor on the hub. Check the name; if it is private, {log_in}"
    if isinstance(error.__cause__, LocalEntryNotFoundError):
        return (
            f"it is not in the cache, and the hub is out of reach. Run `hf download {name}` on a "
            "machine that is online and shares this cache, or name a folder"
        )
    return gist(error)


def _device_map(config: Any, dtype: torch.dtype, devices: list[torch.device]) -> Any:
    if len(devices) == 1:
        return devices[0]
    with torch.device("meta"):
        skeleton = transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype)
    return share_out(skeleton, {one.index: torch.cuda.mem_get_info(one)[0] for one in devices})
