"""Training agents: imitation, PPO, and LoRA tuning of VLMs."""
