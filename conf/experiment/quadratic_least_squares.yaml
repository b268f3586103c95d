# @package _global_
# Two independent factors.
defaults:
  - shared/least_squares
  - override /model: quadratic
  - _self_
