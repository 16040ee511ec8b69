# A follower learns when to ask, with and without friction in its reward. Run it with `relay run`.
command: train ppo
options:
  world: directions
  steps: 120000
  episodes: 600
grid:
  set:
    friction: [0, 0.25, 1]
  seed: [0, 1, 2]
