# A continuous function of one variable.
_target_: gatelab.tasks.curves.Curve
curve: sine # or bump, kink, rough
points: 128
