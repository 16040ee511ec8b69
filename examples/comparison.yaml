# Which training makes a model use its beliefs? docs/tuning.md explains the arms.
# These sizes suit one CPU core. On a GPU, delete the lines from `steps` to `dtype`.
command: transfer
options:
  agent: HuggingFaceTB/SmolLM2-135M-Instruct
  question_set: examples/questions.csv
  steps: 150
  examples: 12
  chain_steps: 25
  chain_group: 4
  reasoning_tokens: 24
  validation: 12
  pairs: 18
  routing_pairs: 12
  probe_pairs: 32
  dtype: mixed
grid:
  seed: [0, 1, 2]
  method: [stock, sft, grpo, grpo-chain]
