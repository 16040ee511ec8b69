command: train imitation
options:
  world: tmaze
  episodes: 60
grid:
  seed: [0, 1, 2]
  architecture: [gru, memoryless]
  set:
    max_cycles: [20, 40]
