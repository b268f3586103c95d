"""Names and formulas for Boolean functions of a few inputs.

A function is a whole number, whose bit k is its value on row k of the truth table.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import and_, or_, xor
from typing import NamedTuple

from gatelab.tasks.task import all_inputs


class Signal(NamedTuple):
    """An operand of a formula."""

    function: int
    name: str
    negated_name: str


Literal = tuple[int, str]  # a signal or its negation


class Functions:
    """The functions of some named inputs."""

    def __init__(self, input_names: Sequence[str]) -> None:
        self.rows = all_inputs(len(input_names)).astype(int).tolist()
        self.true = 2 ** len(self.rows) - 1
        self.inputs = [
            Signal(self._where([row[k] for row in self.rows]), name, f"NOT {name}")
            for k, name in enumerate(input_names)
        ]
        self.name_of = cache(self._name_of)
        self._gates = self._symmetric_gates() if len(input_names) > 1 else {}

    def _where(self, values: Sequence[int]) -> int:
        return sum(int(value) << row for row, value in enumerate(values))

    def negated(self, function: int) -> int:
        return self.true ^ function

    def _symmetric_gates(self) -> dict[int, str]:
        """A gate of all the inputs needs no operands after its name."""
        count, ones = len(self.inputs), [sum(row) for row in self.rows]
        least = {f"AT_LEAST_{k}": k for k in range(2, count)} | {"AND": count, "OR": 1}
        least |= {"MAJORITY": count // 2 + 1} if count % 2 else {}
        gates = {self._where([found >= k for found in ones]): name for name, k in least.items()}
        gates[self._where([found % 2 for found in ones])] = "XOR"
        opposites = {"AND": "NAND", "OR": "NOR", "XOR": "XNOR"}
        return gates | {self.negated(f): opposites.get(name, f"NOT {name}") for f, name in gates.items()}

    def _name_of(self, function: int) -> str:
        if function in self._gates:
            return self._gates[function]
        # An input takes part in a parity if switching it on alone changes the value.
        odd = [s for k, s in enumerate(self.inputs[::-1]) if (function >> 2**k ^ function) & 1][::-1]
        if len(odd) > 1 and reduce(xor, (s.function for s in odd)) in (function, self.negated(function)):
            return f"{'XNOR' if function & 1 else 'XOR'}({', '.join(s.name for s in odd)})"
        formula = self.formula(function, self.inputs)
        assert formula, "the inputs tell all rows apart"
        return formula[0]

    def formula(self, function: int, signals: Sequence[Signal]) -> tuple[str, int] | None:
        """A short formula of ANDs and ORs that is right on every row, and how many of the signals it uses.

        There is none if two rows with different values look alike to all the signals.
        """
        if function in (0, self.true):
            return "TRUE" if function else "FALSE", 0
        literals = [(s.function, s.name) for s in signals]
        literals += [(self.negated(s.function), s.negated_name) for s in signals]
        literals.sort(key=lambda literal: min(literal[0], self.negated(literal[0])), reverse=True)
        # By De Morgan's law, the terms of the negation are the clauses of the function.
        opposite = [(self.negated(f), name) for f, name in literals]
        terms, clauses = self._cover(function, literals), self._cover(self.negated(function), opposite)
        if terms is None or clauses is None:
            return None
        forms = (terms, "OR", "AND"), (clauses, "AND", "OR")
        groups, outer, inner = min(forms, key=lambda form: sum(map(len, form[0])))
        used = {min(f, self.negated(f)) for group in groups for f, _ in group}
        place = {name: k for k, s in enumerate(signals) for name in (s.name, s.negated_name)}
        names = [sorted((name for _, name in group), key=place.__getitem__) for group in groups]
        names.sort(key=lambda group: [place[name] for name in group])
        return _gate(outer, [_gate(inner, group) for group in names]), len(used)

    def _cover(self, function: int, literals: list[Literal]) -> list[list[Literal]] | None:
        """Terms whose OR is the function, with no literal and no term to spare."""

        def holds(term: list[Literal]) -> int:
            return reduce(and_, (f for f, _ in term), self.true)

        def covered(terms: list[list[Literal]]) -> int:
            return reduce(or_, map(holds, terms), 0)

        terms: list[list[Literal]] = []
        while missing := function & ~covered(terms):
            row = missing & -missing
            term = [literal for literal in literals if literal[0] & row]
            if holds(term) & ~function:
                return None
            for literal in list(term):
                if not holds(rest := [other for other in term if other != literal]) & ~function:
                    term = rest
            terms.append(term)
        for term in list(terms):
            if covered(others := [other for other in terms if other != term]) == function:
                terms = others
        return terms


def _gate(name: str, operands: list[str]) -> str:
    return operands[0] if len(operands) == 1 else f"{name}({', '.join(operands)})"
