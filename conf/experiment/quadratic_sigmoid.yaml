# @package _global_
# A quadratic exponent and a sigmoid for each class.
defaults:
  - shared/classic
  - override /model: quadratic
  - override /objective: one_hot_bce
  - _self_

model: {init: normal}
trainer: {max_steps: 2001}
