# @package _global_
# Two layers with no activation between them are one layer.
defaults:
  - shared/torch_default
  - _self_

model: {width: 3, activation: identity}
