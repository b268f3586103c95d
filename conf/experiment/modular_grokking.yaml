# @package _global_
# Addition modulo 23, learned by heart long before it generalises.
defaults:
  - override /data: modular
  - override /objective: cross_entropy
  - override /optimizer: adamw
  - _self_

data: {p: 23, operation: add, val_size: 0.2}
model: {width: 128, activation: relu, init: default}
optimizer: {lr: 0.01, weight_decay: 1.0}
trainer: {max_steps: 3000}
