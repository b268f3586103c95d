# @package _global_
# Three sigmoid units compute XOR with no training: it is OR and NAND.
defaults:
  - shared/classic
  - override /model: narrow
  - _self_

weights:
  - [[20, 20], [-20, -20]] # the hidden units' weights: OR, NAND
  - [-10, 30]
  - [[20, 20]] # the output's: AND
  - [-30]
trainer: {max_steps: 0}
