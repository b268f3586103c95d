# Trains all the seeds and rates of a setting as one population; see docs/sweeps.md.
_target_: hydra_plugins.gatelab_sweeper.FoldingSweeper
params: null
