# @package _global_
# A cubic exponent for each class, from one weight vector each.
defaults:
  - shared/softmax
  - override /model: cubic
  - _self_

model: {shared: true}
