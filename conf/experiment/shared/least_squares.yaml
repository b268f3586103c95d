# @package _global_
# The head's value is the prediction itself.
defaults:
  - classic
  - override /objective: mse
  - _self_

model: {init: normal}
trainer: {max_steps: 2001}
