# A Slurm job array. Needs the slurm extra; set hydra.launcher.partition for your cluster.
defaults:
  - submitit_slurm
  - _self_

cpus_per_task: 2
timeout_min: 60
array_parallelism: 64
max_num_timeout: 100 # how often a job that runs out of time saves, is requeued and goes on
