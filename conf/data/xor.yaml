_target_: gatelab.tasks.gates.Gate
gate: "xor"
samples: 100
