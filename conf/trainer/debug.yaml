defaults:
  - cpu
  - _self_

# A few real Lightning steps, stopping with a traceback at the op that first makes a NaN.
max_steps: 20
log_every_n_steps: 1
detect_anomaly: true
