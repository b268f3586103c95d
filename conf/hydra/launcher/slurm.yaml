# A Slurm job array. Needs the slurm extra; set hydra.launcher.partition for your cluster.
defaults:
  - submitit_slurm
  - _self_

cpus_per_task: 2
timeout_min: 60
array_parallelism: 64
