_target_: gatelab.schedules.Cosine
steps: ${trainer.max_steps} # the length of the run, also where trainer.max_epochs sets it
warmup: 0
final: 0.0 # as a share of the rate
