"""Finding the parts of a decoder, which families name differently."""

from typing import Any

from transformers.pytorch_utils import Conv1D

from relay_env.errors import InputError

# Each in the order Llama and most others, GPT-NeoX, GPT-2.
_LAYERS = ("layers", "h")
_ATTENTION = ("self_attn", "attention", "attn")
_PROJECTION = ("o_proj", "dense", "c_proj")
_MLP = ("mlp", "feed_forward")
_FINAL_NORM = ("norm", "final_layer_norm", "ln_f")


def _part(module: Any, names: tuple[str, ...]) -> Any:
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def decoder_layers(model: Any) -> list[Any]:
    """The model's decoder layers. At least one must have softmax attention."""
    layers = list(_part(model.get_decoder(), _LAYERS) or ())
    if not any(map(output_projection, layers)):
        raise InputError(
            f"{model.config.model_type} models are not supported: sites need a decoder with "
            f"softmax attention, whose output projection is named {' or '.join(_PROJECTION)}"
        )
    return layers


def final_norm(model: Any) -> Any:
    """The norm between the last layer and the read-out, or None."""
    return _part(model.get_decoder(), _FINAL_NORM)


def output_projection(layer: Any) -> Any:
    """The linear map that mixes the layer's heads. None for a layer without softmax attention."""
    return _part(_part(layer, _ATTENTION), _PROJECTION)


def sublayers(layer: Any) -> dict[str, Any]:
    """The modules whose outputs the layer adds to the residual stream: `attention` and `mlp`.

    Gemma and OLMo 2 normalise each output before they add it. In other families
    `post_attention_layernorm` belongs to the MLP's input.
    """
    if hasattr(layer, "post_feedforward_layernorm"):
        attention, mlp = layer.post_attention_layernorm, layer.post_feedforward_layernorm
    else:
        attention, mlp = _part(layer, (*_ATTENTION, "linear_attn")), _part(layer, _MLP)
    modules = {"attention": attention, "mlp": mlp}
    return {kind: module for kind, module in modules.items() if module is not None}


def attention_module(layer: Any) -> Any:
    """The layer's softmax attention, or None."""
    return _part(layer, _ATTENTION)


def widths(projection: Any) -> tuple[int, int]:
    """Of a linear map's input and output."""
    if isinstance(projection, Conv1D):
        return projection.nx, projection.nf
    return projection.in_features, projection.out_features


def head_count(layer: Any, config: Any) -> int:
    """The layer's query heads. Their width may differ between layers."""
    if (projection := output_projection(layer)) is None:
        return 0
    width = getattr(_part(layer, _ATTENTION), "head_dim", None)
    return int(widths(projection)[0] // width if width else config.num_attention_heads)
