_target_: gatelab.tasks.gates.Gate
gate: "xnor"
samples: 100
