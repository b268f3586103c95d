_target_: gatelab.schedules.Cosine
steps: ${trainer.max_steps}
warmup: 0
final: 0.0 # as a share of the rate
