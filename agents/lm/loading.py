"""Loading a text model or a VLM onto the hardware at hand."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from safetensors import SafetensorError

from agents.lm.agent import LanguageAgent
from agents.lm.devices import choose_devices, gist, share_out
from agents.lm.exact_loading import read_exactly
from agents.lm.families import adapter_for
from agents.lm.options import VLMOptions
from agents.lm.precision import or_halve, resolve_dtype, weights_dtype
from relay_env import InputError

_log = logging.getLogger(__name__)

_TOKENIZER_FILES = ("tokenizer.json", "tekken.json", "vocab*", "*.model", "*.tiktoken")
_NO_TOKENIZER = "it has no tokenizer files; save the tokenizer beside the weights"


def load_vlm(name: str, options: VLMOptions) -> LanguageAgent:
    """Weights come from safetensors only, and no code of the checkpoint's is run."""
    return LanguageAgent(*load_parts(name, options), name)


def load_parts(name: str, options: VLMOptions, exact: bool = False) -> tuple[Any, Any, VLMOptions]:
    """The model, its processor, and the options with their dtype and revision resolved.

    With `exact`, no weight is rounded: a 16-bit dtype yields to the checkpoint's own. Under `split`
    none ever is, and the model comes as it is stored, for `precision.prepare` to finish.
    """
    devices = choose_devices(options.device)
    options = replace(options, dtype=resolve_dtype(options.dtype, devices))
    dtype, parts = options.dtype, None
    try:
        # The hub is asked only for what the cache lacks, so a node with no network never waits.
        if snapshot := _snapshot(name, options.revision):
            with suppress(OSError, ValueError):
                parts = _read(str(snapshot), None, dtype, devices, exact)
        model, processor, report = parts or _read(name, options.revision, dtype, devices, exact)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        remedy = _remedy(error, name, options.revision)
        raise InputError(f"cannot load the model {name!r}: {remedy}") from None
    except torch.OutOfMemoryError:
        raise InputError(
            f"the model {name!r} does not fit on {devices[0]}; use several GPUs, as in "
            f"--device cuda:0,cuda:1{or_halve(weights_dtype(dtype))}"
        ) from None
    _require_whole(name, model, report)
    if snapshot := _snapshot(name, options.revision):
        options = replace(options, revision=snapshot.name)
    if not adapter_for(kind := model.config.model_type).packs:
        _log.warning("%s models have no adapter that packs, and take the slow reference path", kind)
    return model.requires_grad_(False), processor, options


def _snapshot(name: str, revision: str | None) -> Path | None:
    """A hub model's folder in the cache. None for a local folder."""
    if Path(name).is_dir():
        return None
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def load_processor(name: str, revision: str | None = None) -> Any:
    """The processor of a folder or hub id. It must have a chat template."""
    source = {"revision": revision, "trust_remote_code": False}
    _require_tokenizer_files(name)
    processor = transformers.AutoProcessor.from_pretrained(name, **source)
    _require_vocabulary(getattr(processor, "tokenizer", processor))
    if not getattr(processor, "chat_template", None):
        raise InputError("its processor has no chat template; use an instruction-tuned model")
    return processor


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    """The tokenizer of a text model's folder or hub id."""
    source = {"revision": revision, "trust_remote_code": False}
    _require_tokenizer_files(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
    _require_vocabulary(tokenizer)
    return tokenizer


def _require_tokenizer_files(name: str) -> None:
    """Without them, some families fail with advice to install a package."""
    folder = Path(name)
    if folder.is_dir() and not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise InputError(_NO_TOKENIZER)


def _require_vocabulary(tokenizer: Any) -> None:
    """For other families, transformers makes a tokenizer that has only control tokens."""
    if len(tokenizer) <= len(tokenizer.get_added_vocab()):
        raise InputError(_NO_TOKENIZER)


def _auto_class(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    raise InputError(
        f"it is a {config.model_type} model, and neither a causal language model nor a "
        "vision-language model"
    )


def _read(
    name: str, revision: str | None, dtype: str, devices: list[torch.device], exact: bool
) -> tuple[Any, Any, Any]:
    source = {"revision": revision, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **source)
    auto = _auto_class(config)
    if Path(name, "generation_config.json").exists():  # a damaged one would be skipped in silence
        transformers.GenerationConfig.from_pretrained(name)
    reads_only = auto is transformers.AutoModelForCausalLM
    processor = (load_tokenizer if reads_only else load_processor)(name, revision)

    def read(held: torch.dtype) -> Any:
        return auto.from_pretrained(
            name,
            dtype=held,
            device_map=_device_map(config, held, devices),
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused later, with a message that names the weight
            **source,
        )

    if dtype == "split" and not hasattr(config, "quantization_config"):
        model, report = read_exactly(read, auto, config, name, revision)
    elif exact and weights_dtype(dtype) != torch.float32:
        model, report = read(config.dtype or torch.float32)
    else:
        model, report = read(weights_dtype(dtype))
    return model, processor, report


def _require_whole(name: str, model: Any, report: Any) -> None:
    """transformers would make up what is missing, and drop what it does not know."""
    if getattr(model.config, "quantization_config", None) and not hasattr(model, "hf_quantizer"):
        raise InputError(
            f"{name!r} is quantized in a way that transformers does not know, so its weights would "
            "be misread; use the checkpoint that it was made from"
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"the checkpoint {name!r} lacks {len(missing)} weights, such as {missing[0]}"
        )
    if misfits := sorted(key for key, *_ in report["mismatched_keys"]):
        raise InputError(f"in {name!r}, the shape of {misfits[0]} does not match the config")
    if unused := sorted(report["unexpected_keys"]):
        raise InputError(
            f"the checkpoint {name!r} holds {len(unused)} tensors that the model would not use, "
            f"such as {unused[0]}. If they are the scales of quantized weights, use the checkpoint "
            "that it was made from; if they do not matter, load and save it with transformers"
        )


def _remedy(error: Exception, name: str, revision: str | None) -> str:
    """The hub's own error lies behind that of transformers, which gives advice for Python code."""
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, HFValidationError):
        return "there is no such folder, and it is no hub id"
    unknown = isinstance(error.__cause__, RepositoryNotFoundError | LocalEntryNotFoundError)
    if isinstance(error.__cause__, GatedRepoError):
        return f"it is gated. Ask for access at https://huggingface.co/{name}, then {log_in}"
    if unknown and len((path := Path(name)).parts) > 1 and path.parent.is_dir():
        return f"there is no such folder in {path.parent.resolve()}, nor did the hub give a model"
    if isinstance(error.__cause__, RepositoryNotFoundError):
        return f"it is neither a folder nor on the hub. Check the name; if it is private, {log_in}"
    if isinstance(error.__cause__, RevisionNotFoundError):
        return f"it has no revision {revision!r}; https://huggingface.co/{name} lists its branches"
    if isinstance(error.__cause__, LocalEntryNotFoundError):
        wanted = f"{name} --revision {revision}" if revision else name
        return (
            "there is no such folder, it is not in the cache, and the hub is out of reach. Run "
            f"`hf download {wanted}` on a machine that is online and shares this cache"
        )
    if "use_safetensors" in str(error):
        at = f" at the revision {revision!r}" if revision else ""
        return f"no weights in safetensors were found{at}, and pickled ones are never read"
    return gist(error)


def _device_map(config: Any, dtype: torch.dtype, devices: list[torch.device]) -> Any:
    first = devices[0]
    # An accelerator that is too small raises an error, but the system just kills a CPU process.
    if len(devices) == 1 and (first.type != "cpu" or hasattr(config, "quantization_config")):
        return first
    with torch.device("meta"):
        skeleton = _auto_class(config).from_config(config, dtype=dtype)
    if first.type != "cpu":
        return share_out(skeleton, {gpu.index: torch.cuda.mem_get_info(gpu)[0] for gpu in devices})
    needed, room = skeleton.get_memory_footprint(), psutil.virtual_memory().total
    if needed > room:
        raise InputError(
            f"its weights need {needed / 1e9:.1f} GB, and this machine has {room / 1e9:.1f} GB; "
            f"use a smaller model or a GPU{or_halve(dtype)}"
        )
    return first
