# @package _global_
# How often XOR is solved, against the width of one hidden layer.

replicas: 1000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.width: 1,2,3,4,5,6,8
