_target_: gatelab.tasks.gates.Gate
gate: "and"
samples: 100
