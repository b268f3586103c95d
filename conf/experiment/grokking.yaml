# @package _global_
# Parity of 3 of 40 bits, learned by heart long before it generalises (Merrill, Tsilivis and Shukla
# 2023).
defaults:
  - override /data: sparse_parity
  - override /objective: hinge
  - _self_

data: {bits: 40, k: 3, signed: true, samples: 1000, batch_size: 32}
model: {width: 1000, activation: relu, output_bias: false, init: default}
optimizer: {lr: 0.1, weight_decay: 0.01}
trainer: {max_steps: 9600} # 300 epochs of 32 batches
