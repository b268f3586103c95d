# Three factors.
defaults:
  - quadratic
  - _self_

degree: 3
