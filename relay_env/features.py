"""The input of the networks that PPO trains in Relay Chain, for use outside that world's code."""

from relay_env.chain.features import WIDTH, features

__all__ = ["WIDTH", "features"]
