# @package _global_
# One affine factor. It fails on XOR; try data=and and data=or.
defaults:
  - shared/least_squares
  - override /model: perceptron
  - _self_
