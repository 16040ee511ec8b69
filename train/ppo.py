"""PPO and RecurrentPPO from scratch, in rounds that each end in a checkpoint."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import FloatSchedule
from torch import Tensor, nn

from agents.checkpoint import Checkpoint, optimiser_tensors, restore_optimiser
from agents.encoding import Encoding
from agents.recurrent import start_remembering
from agents.sb3 import policy_arguments
from relay_env import WorldSpec
from relay_env.batches import Batch, WorldBatch
from relay_env.world import family_seed
from train.masking import MasksAppended, MasksTakenOff
from train.recipes import Recipe
from train.shaping import Shaped
from train.vector import BatchVecEnv

WORLDS = 128
ROLLOUT = 32  # steps of every world between two updates
UPDATES = 10  # in a round
_EPOCHS, _MINIBATCHES, _GAMMA, _LAMBDA = 3, 4, 0.97, 0.9


class _WholeSequences(RecurrentActorCriticPolicy):
    """sb3-contrib steps the LSTM from Python if any sequence begins an episode, as most do.

    Its buffer cuts sequences where episodes begin, so clearing the first state is enough.
    """

    @staticmethod
    def _process_sequence(
        features: Tensor, lstm_states: tuple[Tensor, Tensor], episode_starts: Tensor, lstm: nn.LSTM
    ) -> tuple[Tensor, Tensor]:
        h, cell = lstm_states
        starts = episode_starts.reshape(h.shape[1], -1).clone()
        kept = 1 - starts[None, :, :1]
        starts[:, 0] = 0
        return RecurrentActorCriticPolicy._process_sequence(
            features, (kept * h, kept * cell), starts, lstm
        )


def train(
    batch: Batch,
    recipe: Recipe,
    seed: int = 0,
    resumed: Checkpoint | None = None,
    world: WorldSpec | None = None,
) -> Iterator[tuple[dict[str, Any], Checkpoint]]:
    """One policy for all of the batch's roles. Yields each round's true results and a checkpoint.

    A round starts new episodes from a seed of its own, so resuming changes no weight. `world`
    describes the batch, if that does not name its own.
    """
    learns_memory = recipe.recurrent and getattr(batch, "needs_memory", False)
    stored = resumed and resumed.config.get("encoding")
    worlds = BatchVecEnv(batch, world=world, encoding=Encoding(**stored) if stored else None)
    coaching = worlds.world.coaching
    env = Shaped(worlds, coaching.memory_refund if learns_memory else coaching.refund, coaching)
    config = {"roles": list(batch.roles), "actions": worlds.action_count}
    config |= {"recurrent": recipe.recurrent, "width": recipe.width}
    config |= {"world": worlds.world.name, "inputs": flatdim(worlds.observation_space)}
    config |= {"encoding": worlds.encoding and asdict(worlds.encoding)}
    outcomes = getattr(worlds.world.prototype, "outcomes", ())
    algorithm: Any = RecurrentPPO if recipe.recurrent else PPO
    arguments = policy_arguments(config)
    if isinstance(batch, WorldBatch):
        arguments["features_extractor_class"] = MasksTakenOff
        arguments["features_extractor_kwargs"] = {"inputs": config["inputs"]}
    model = algorithm(
        _WholeSequences if recipe.recurrent else "MlpPolicy",
        MasksAppended(env, batch) if isinstance(batch, WorldBatch) else env,
        n_steps=ROLLOUT,
        batch_size=ROLLOUT * env.num_envs // _MINIBATCHES,
        n_epochs=_EPOCHS,
        gamma=_GAMMA,
        gae_lambda=_LAMBDA,
        policy_kwargs=arguments,
        seed=seed,
        device="cpu",
    )
    if isinstance(extractor := model.policy.features_extractor, MasksTakenOff):
        model.policy.action_net.register_forward_hook(extractor.applied)
    if recipe.recurrent:
        start_remembering(model.policy.lstm_actor)
    model.set_logger(Logger(None, []))
    if resumed:
        model.policy.load_state_dict(resumed.weights)
        restore_optimiser(model.policy.optimizer, resumed.trainer)
    step, update = resumed.progress["step"] if resumed else 0, ROLLOUT * batch.num_envs
    total = recipe.steps_for(batch)
    while step < total:
        left = 1 - step / total
        model.lr_schedule = FloatSchedule(recipe.rate * left)
        model.ent_coef = recipe.entropy * left
        env.strength = float(np.clip(3 * left - 1, 0, 1)) if recipe.shaping else 0.0
        model.set_random_seed(family_seed("ppo", seed, step) % 2**32)
        steps = update * min(UPDATES, math.ceil((total - step) / update))
        results = _round(model, steps * len(batch.roles), outcomes)
        step += steps
        weights, trainer = (
            {name: z.clone() for name, z in tensors.items()}
            for tensors in (model.policy.state_dict(), optimiser_tensors(model.policy.optimizer))
        )
        progress = {"step": step, "steps": total}
        yield {"step": step, **results}, Checkpoint("sb3", config, weights, trainer, progress)


def _round(model: Any, samples: int, outcomes: Sequence[str]) -> dict[str, float]:
    """`outcomes` are those that get a rate even if no episode has them."""
    endings: list[dict[str, Any]] = []

    def note(names: dict[str, Any], _: object) -> bool:
        endings.extend(names["infos"][env] for env in np.flatnonzero(names["dones"]))
        return True

    model.learn(samples, callback=note)
    results = {}
    if endings:
        counts = Counter(ending["outcome"] for ending in endings)
        results["return"] = np.mean([ending["episode"]["r"] for ending in endings])
        names = sorted(filter(None, [*outcomes, *counts]), key=lambda name: name != "success")
        results |= {name: counts[name] / len(endings) for name in names}
    results["entropy"] = -model.logger.name_to_value["train/entropy_loss"]
    return {name: round(float(value), 5) for name, value in results.items()}
