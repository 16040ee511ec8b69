# Which training makes a model use its beliefs? docs/tuning.md explains the arms.
command: transfer
options:
  agent: HuggingFaceTB/SmolLM2-135M-Instruct
  steps: 200
  question_set: examples/questions.csv
grid:
  method: [stock, sft, grpo, grpo-chain]
  seed: [0, 1, 2]
