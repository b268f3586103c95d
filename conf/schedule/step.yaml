_target_: gatelab.schedules.StepDecay
gamma: 0.5
every: 1000
