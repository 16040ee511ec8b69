# How much does a small text model's play depend on the wording? Run it from the repository's root.
command: rollout
options:
  world: witness
  agent: holder_0=HuggingFaceTB/SmolLM2-135M-Instruct
  episodes: 24
grid:
  prompts: [null, examples/prompts/paraphrase.yaml, examples/prompts/hint.yaml]
