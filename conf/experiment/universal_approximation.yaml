# @package _global_
# One sigmoid layer fits a continuous function, and better as it widens. Try data.curve=rough.
defaults:
  - override /data: curve
  - override /objective: regression
  - override /optimizer: adam
  - override /schedule: cosine
  - _self_

replicas: 32
model: {init_scale: 3.0}
optimizer: {lr: 0.1}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.width: 1,2,4,8,16,32
