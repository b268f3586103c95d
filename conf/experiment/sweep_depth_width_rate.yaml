# @package _global_
# Depth by width by rate, 100 seeds each.

replicas: 100
data: {samples: null}
trainer: {max_steps: 10000}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.depth: 1,2,3
      model.width: 2,4,8,16
      optimizer.lr: 0.03,0.1,0.3,1,3
