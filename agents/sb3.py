"""A policy of Stable-Baselines3's PPO, or of sb3-contrib's RecurrentPPO, as an Agent with sites."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from agents.checkpoint import Checkpoint
from agents.checksums import checksum
from agents.encoding import Encoding
from agents.network import NetworkAgent, State
from relay_env import InputError, View
from relay_env.features import WIDTH, features
from relay_env.worlds import DEFAULT, WORLDS, spec_of

Encoder = Callable[[Sequence[View], Sequence[str]], NDArray[Any]]


def from_sb3(
    policy: Any,
    *,
    encode: Encoder | None = None,
    roles: Collection[str] | None = None,
    temperature: float = 0.0,
    name: str | None = None,
    normalize: VecNormalize | None = None,
) -> NetworkAgent:
    """A trained policy as an agent that picks every action. The two share their weights.

    PPO has one site, `latent`: the input of the action head. RecurrentPPO has its actor's `h` and
    `c`, or `h.0`, `c.0` and so on with several layers.

    Args:
        policy: A PPO, MaskablePPO or RecurrentPPO model, or its `policy`.
        encode: `encode(views, roles)` makes a batch of observations. By default the policy's
            space picks the env's own observation, pixels, features or the symbolic array.
        roles: The roles that the agent may play; by default any.
        temperature: 0 takes the likeliest action, and 1 samples as in training.
        name: What reports call it.
        normalize: The `VecNormalize` whose statistics are applied to each batch. By default it
            is the model's own, unless you pass `encode`.
    """
    if normalize is None and encode is None and isinstance(policy, BaseAlgorithm):
        normalize = policy.get_vec_normalize_env()
        if normalize is None and policy._last_original_obs is not None:
            raise InputError(
                "this model was trained behind VecNormalize, whose statistics are not saved with "
                "it; pass normalize=VecNormalize.load(file, env)"
            )
    policy = getattr(policy, "policy", policy)
    if not isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
        raise InputError(
            f"from_sb3 takes PPO, MaskablePPO or RecurrentPPO, not {type(policy).__name__}"
        )
    space, actions = policy.observation_space, policy.action_space
    if not isinstance(actions, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(f"from_sb3 needs actions that can be listed, not {type(actions).__name__}")
    encode, name = encode or _encoder(space), name or type(policy).__name__

    def inputs(views: Sequence[View], players: Sequence[str]) -> Any:
        if roles is not None and (others := sorted(set(players) - set(roles))):
            raise InputError(
                f"{name} was trained as {', '.join(roles)} and cannot play {others[0]}; "
                "give it its role, as in --agent ROLE=FOLDER"
            )
        batch: Any = encode(views, players)
        try:
            return policy.obs_to_tensor(normalize.normalize_obs(batch) if normalize else batch)[0]
        except (ValueError, KeyError, AssertionError):
            raise InputError(
                f"{name} takes observations of shape {space.shape or space}, not "
                f"{np.shape(batch)[1:] or views[0].array.shape}; it may be made for another "
                "world, or need its own `encode`"
            ) from None

    parts = _recurrent if isinstance(policy, RecurrentActorCriticPolicy) else _memoryless
    agent = NetworkAgent(policy, **parts(policy), encode=inputs, temperature=temperature, name=name)
    agent.roles = None if roles is None else tuple(roles)
    agent.settings = partial(_settings, policy, normalize)
    return agent


def _settings(policy: Any, normalize: Any) -> dict[str, Any]:
    """The layers' kinds tell apart networks whose weights have the same shapes."""
    layers = [type(layer).__name__ for layer in policy.modules() if not any(layer.children())]
    statistics = None
    if normalize and normalize.norm_obs:
        running = normalize.obs_rms
        statistics = checksum([running.mean, running.var, normalize.clip_obs, normalize.epsilon])
    return {"architecture": checksum([layers, policy.normalize_images]), "normalize": statistics}


def _encoder(space: spaces.Space[Any]) -> Encoder:
    def encode(views: Sequence[View], roles: Sequence[str]) -> Any:
        if isinstance(space, spaces.Dict) and isinstance(views[0].observation, Mapping):
            keys = views[0].observation.keys() & space.keys()
            return {key: np.stack([view.observation[key] for view in views]) for key in keys}
        # SB3 turns an env's own picture to put its channels first.
        if is_image_space(space) and sorted(views[0].array.shape) != sorted(space.shape or ()):
            return np.stack([view.pixels(space.shape[1]) for view in views])  # type: ignore[index]
        arrays = np.stack([view.array for view in views])
        if space.shape == (WIDTH,) and arrays.ndim == 4:
            return features(arrays, roles)
        return arrays[:, 0] if isinstance(space, spaces.Discrete) else arrays

    return encode


def _option_logits(policy: Any, latent: Tensor) -> Tensor:
    """One for each action. Where an action has several entries, theirs add up."""
    logits, space = policy.action_net(latent), policy.action_space
    if isinstance(space, spaces.Discrete):
        return logits
    if isinstance(space, spaces.MultiDiscrete):
        entries = logits.split(space.nvec.tolist(), dim=1)
    elif isinstance(policy, MaskableActorCriticPolicy):
        entries = logits.split(2, dim=1)
    else:
        entries = torch.stack([0 * logits, logits], dim=2).unbind(1)
    return reduce(lambda joint, entry: (joint[:, :, None] + entry[:, None]).flatten(1), entries)


def _extracted(policy: ActorCriticPolicy, observations: Tensor) -> Tensor:
    features = policy.extract_features(observations)
    return features[0] if isinstance(features, tuple) else features  # the actor's, if there are two


def _memoryless(policy: Any) -> dict[str, Any]:
    def update(observations: Tensor, state: State) -> State:
        return {"latent": policy.mlp_extractor.forward_actor(_extracted(policy, observations))}

    return {
        "update": update,
        "act": lambda state: _option_logits(policy, state["latent"]),
        "state": {"latent": policy.mlp_extractor.latent_dim_pi},
        "fleeting": ("latent",),
    }


def _recurrent(policy: Any) -> dict[str, Any]:
    lstm = policy.lstm_actor
    layers = [f".{layer}" for layer in range(lstm.num_layers)] if lstm.num_layers > 1 else [""]

    def update(observations: Tensor, state: State) -> State:
        before = tuple(torch.stack([state[part + layer] for layer in layers]) for part in "hc")
        _, after = lstm(_extracted(policy, observations)[None], before)
        return {
            part + layer: z[number]
            for number, layer in enumerate(layers)
            for part, z in zip("hc", after, strict=True)
        }

    def act(state: State) -> Any:
        return _option_logits(policy, policy.mlp_extractor.forward_actor(state["h" + layers[-1]]))

    widths = {part + layer: lstm.hidden_size for layer in layers for part in "hc"}
    return {"update": update, "act": act, "state": widths}


def policy_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """SB3's `policy_kwargs` for the network that a checkpoint's config describes."""
    width = config["width"]
    if not config["recurrent"]:
        return {"net_arch": [width, width], "activation_fn": nn.ReLU}
    lstm = {"lstm_hidden_size": width, "enable_critic_lstm": False}
    return {"net_arch": [width], "activation_fn": nn.ReLU, **lstm}


def from_checkpoint(checkpoint: Checkpoint, name: str) -> NetworkAgent:
    """The agent samples, as in training: without memory, a fixed choice can walk in circles."""
    config = checkpoint.config
    kind = RecurrentActorCriticPolicy if config["recurrent"] else ActorCriticPolicy
    seen = spaces.Box(-np.inf, np.inf, (config.get("inputs", WIDTH),), np.float32)
    actions = spaces.Discrete(config["actions"])
    policy = kind(seen, actions, lambda _: 0.0, ortho_init=False, **policy_arguments(config))
    policy.load_state_dict(checkpoint.weights)
    inputs: Any
    if config.get("encoding"):
        inputs = Encoding(**config["encoding"])
    else:
        home = config.get("world")  # a file must not make us import the code that it names
        inputs = spec_of(home if home in list(WORLDS) else DEFAULT).coaching.features

    def encode(views: Sequence[View], roles: Sequence[str]) -> NDArray[Any]:
        return inputs(np.stack([view.array for view in views]), roles)

    return from_sb3(policy, encode=encode, roles=config["roles"], temperature=1.0, name=name)
