# A Slurm job array. Needs the slurm extra; set hydra.launcher.partition for your cluster.
defaults:
  - submitit_slurm
  - _self_

# Each job asks for the memory that it is estimated to need, unless you set mem_gb or mem_per_cpu.
cpus_per_task: 2
timeout_min: 60
array_parallelism: 64
max_num_timeout: 100 # how often a job that runs out of time saves, is requeued and goes on
