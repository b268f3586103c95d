# @package _global_
# A sigmoid perceptron on sampled rows. It fails on XOR; try data=or and data=and.
defaults:
  - shared/sampled
  - override /model: perceptron
  - _self_
