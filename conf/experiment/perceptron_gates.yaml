# @package _global_
# A perceptron fails on XOR. Add data=and, data=or or data=nand to see it succeed.
defaults:
  - shared/torch_default
  - override /model: perceptron
  - _self_
