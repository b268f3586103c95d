# @package _global_
# Three factors with one weight vector. Compare with model.pinned=true.
defaults:
  - shared/least_squares
  - override /model: cubic
  - _self_

model: {shared: true}
