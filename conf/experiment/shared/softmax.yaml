# @package _global_
# The head gives an exponent for each class.
defaults:
  - classic
  - override /objective: cross_entropy
  - _self_

model: {init: positive}
trainer: {max_steps: 2001}
