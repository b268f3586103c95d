defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

ckpt_path: ??? # a checkpoint, or the folder of a run or a sweep
replica: 0

hydra: # evaluating writes nothing
  output_subdir: null
  run:
    dir: .
  job:
    name: eval
