# @package _global_
# Two hidden units are enough for XOR, but training often misses it.
defaults:
  - shared/multilayer
  - override /model: narrow
  - _self_

trainer: {max_steps: 7001}
