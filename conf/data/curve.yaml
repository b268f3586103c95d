# A continuous function of one variable; use it with objective=regression.
_target_: gatelab.tasks.curves.Curve
curve: sine # or bump, kink, rough
points: 128
