"""Why networks ended unsolved, and what to try.

stack.py and evidence.py measure the networks. capacity.py proves what a model cannot represent, from what
decisions.py and forms.py find in its recorded graph, and from separability.py. rules.py picks each network's
cause, on a dataset with generalisation.py, and explanation.py puts it into words.

remedies.py proposes changes to the run's command.py, and trials.py trains them on fresh seeds. search.py
looks for the smallest that works, or on a dataset score_search.py for the best held-out score, and advice.py
puts what they found into words.
"""

from gatelab.analysis.diagnosis.advice import advice_for
from gatelab.analysis.diagnosis.explanation import explain
from gatelab.analysis.diagnosis.rules import causes_of_lag, diagnose

__all__ = ["advice_for", "causes_of_lag", "diagnose", "explain"]
