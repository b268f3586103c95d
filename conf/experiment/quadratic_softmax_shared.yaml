# @package _global_
# A quadratic exponent for each class, from one weight vector each.
defaults:
  - shared/softmax
  - override /model: quadratic
  - _self_

model: {shared: true}
