"""Run folders, resuming, reports and wandb. This package knows no study."""
