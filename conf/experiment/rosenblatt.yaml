# @package _global_
# The perceptron rule, stopping at zero errors. It never does on XOR; try data=and.
defaults:
  - shared/classic
  - override /model: perceptron
  - override /objective: perceptron_rule
  - _self_

model: {init: normal}
optimizer: {lr: 1.0}
stop: {when_solved: true}
trainer: {max_steps: 20}
