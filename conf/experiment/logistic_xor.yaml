# @package _global_
# Logistic regression cannot do XOR: its loss settles at ln 2.
defaults:
  - shared/classic
  - override /model: perceptron
  - _self_

model: {bias: false}
optimizer: {lr: 0.01}
trainer: {max_steps: 5001}
