# @package _global_
# Three ReLU units.
defaults:
  - shared/torch_default
  - _self_

model: {width: 3, activation: relu}
