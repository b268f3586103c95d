_target_: gatelab.schedules.StepDecay
gamma: 0.9995
