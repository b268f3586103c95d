# @package _global_
# The same for a polynomial head, whose degree stands in for width.
defaults:
  - override /data: parity
  - override /model: quadratic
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
      model.degree: 2,4,6,8,16
