# @package _global_
# Ten hidden units.
defaults:
  - shared/multilayer
  - override /model: wide
  - _self_
