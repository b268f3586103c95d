# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - data: xor
  - model: mlp
  - objective: auto
  - optimizer: sgd
  - schedule: constant
  - gradients: backprop
  - trainer: cpu
  - callbacks: default
  - logger: tensorboard
  - experiment: null
  - override hydra/sweeper: folding

seed: 0
replicas: 1 # train seeds seed, seed + 1, ... side by side
replica: 0 # the one that is printed and drawn
engine: auto # or compiled, vmap, eager

# How any task is served. The files in data/ add the task itself, or name a LightningDataModule,
# which gets none of the defaults that are marked for_tasks.
data:
  samples: ${for_tasks:null} # rows drawn with replacement; null is the whole table
  noise: ${for_tasks:0.0}
  label_noise: ${for_tasks:0.0} # the chance that a training row gets a wrong class
  signed: ${for_tasks:false} # inputs of -1 and 1 in place of 0 and 1
  batch_size: ${for_tasks:null}
  online: ${for_tasks:false} # new rows for every update
  val_size: ${for_tasks:0} # a fraction of the table, or a number of rows
  test_size: ${for_tasks:0}
  folds: ${for_tasks:null} # cross-validates: each seed trains a network for every fold
  seed: ${for_tasks:null} # fixes the sample and the split for all replicas

module:
  _target_: gatelab.GateModule
weights: null # start from these, or from the folder of an earlier run

solved_accuracy: null # the held-out accuracy that counts as solved; null leaves it to the task
stop: # each network on its own
  when_solved: false
  loss: null
judge_every: null # updates between verdicts; null is usually 10

ckpt_path: null # resume from here
checkpoint_every: null
figures: true
optimized_metric: median_loss # the column of summary.csv that optimising sweepers get
optimized_direction: null # minimize or maximize, if the metric's name does not say

hydra:
  run:
    dir: outputs/${run_name:}
  sweep:
    dir: outputs/${run_name:sweep}
  job:
    name: train
  job_logging:
    formatters:
      plain:
        format: "%(message)s"
    handlers:
      console:
        formatter: plain
      file:
        encoding: utf-8
  callbacks:
    keep_results:
      _target_: gatelab.cli.app.KeepResults
