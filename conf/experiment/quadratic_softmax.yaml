# @package _global_
# A quadratic exponent for each class, from independent factors.
defaults:
  - shared/softmax
  - override /model: quadratic
  - _self_
