# @package _global_
# How often parity is solved, against its bits and the width of one hidden layer.
defaults:
  - override /data: parity
  - override /optimizer: adam
  - _self_

replicas: 200
data: {signed: true}
trainer: {max_steps: 2000}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.bits: 3,4,5,6
      model.width: 2,4,8,16
