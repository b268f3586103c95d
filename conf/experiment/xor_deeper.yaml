# @package _global_
# Three hidden layers.
defaults:
  - shared/multilayer
  - override /model: deeper
  - _self_

optimizer: {lr: 0.3}
