# @package _global_
# Two hidden layers start slower than one, and end lower.
defaults:
  - shared/multilayer
  - override /model: deep
  - _self_
