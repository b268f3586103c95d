defaults:
  - cpu
  - _self_

accelerator: cuda
