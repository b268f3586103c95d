_target_: gatelab.tasks.gates.Gate
gate: "or"
samples: 100
