# Trains all the seeds and rates of a setting as one population; see docs/sweeps.md.
_target_: hydra_plugins.gatelab_sweeper.FoldingSweeper
params: null
samples: null # how many settings to draw from the keys that are given an interval
