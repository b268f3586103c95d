# @package _global_
# One affine factor for each class. It fails on XOR; try data=and and data=or.
defaults:
  - shared/softmax
  - override /model: perceptron
  - _self_
