"""Why networks ended unsolved, and what to try.

stack.py and evidence.py measure the networks. capacity.py proves what a model cannot represent, from what
decisions.py and forms.py find in its recorded graph, and from separability.py. rules.py picks each network's
cause, explanation.py puts it into words, and advice.py chooses overrides among those of adjustments.py.
"""

from gatelab.analysis.diagnosis.advice import overrides_for
from gatelab.analysis.diagnosis.explanation import explain
from gatelab.analysis.diagnosis.rules import diagnose

__all__ = ["diagnose", "explain", "overrides_for"]
