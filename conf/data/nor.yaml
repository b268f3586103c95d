_target_: gatelab.tasks.gates.Gate
gate: "nor"
samples: 100
