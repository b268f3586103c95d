# @package _global_
# Two factors with one weight vector. Compare with model.pinned=true.
defaults:
  - shared/least_squares
  - override /model: quadratic
  - _self_

model: {shared: true}
