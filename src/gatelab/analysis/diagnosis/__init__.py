"""Why networks ended unsolved, and what to try.

stack.py and evidence.py measure the networks. capacity.py proves what a model cannot represent, from what
decisions.py and forms.py find in its recorded graph, and from separability.py. rules.py picks each network's
cause, and explanation.py puts it into words.

remedies.py proposes changes to the run's command.py, and trials.py trains them on fresh seeds. search.py
looks for the smallest that works, and advice.py puts what it found into words.
"""

from gatelab.analysis.diagnosis.advice import advice_for
from gatelab.analysis.diagnosis.explanation import explain
from gatelab.analysis.diagnosis.rules import diagnose

__all__ = ["advice_for", "diagnose", "explain"]
