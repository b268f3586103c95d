"""Reads a formula such as `a ^ (b & ~c)`. It is parsed, and never run as code."""

import re
from itertools import accumulate

from lark import Lark, Token, Transformer, UnexpectedInput

from gatelab.tasks.task import MAX_BITS
from population_trainer.core.errors import InputError, refuse

MAX_CHARACTERS = 20_000
MAX_NESTING = 100  # each level holds a column of the table in memory

# From the loosest operator to the tightest. NAND, NOR and -> do not chain, since readers
# disagree on what `a nand b nand c` means.
GRAMMAR = r"""
?start: implication | start _IFF implication -> xnor
?implication: sum   | sum _IMPLIES sum       -> implies
?sum: any           | parity _NOR parity     -> nor
?any: parity        | any _OR parity         -> or
?parity: product    | parity _XOR product    -> xor
                    | parity _XNOR product   -> xnor
?product: all       | factor _NAND factor    -> nand
?all: factor        | all _AND factor        -> and
?factor: "(" start ")"
                    | _NOT factor            -> not
                    | NAME                   -> input
                    | TRUE                   -> true
                    | FALSE                  -> false

_IFF: /<->|<=>|↔/
_IMPLIES: /->|=>|→/
_NOR.2: /nor\b/i
_OR.2: /or\b|\|\|?|\+|\u2228/i
_XOR.2: /xor\b|\^|⊕/i
_XNOR.2: /xnor\b/i
_NAND.2: /nand\b/i
_AND.2: /and\b|&&?|\*|·|∧/i
_NOT.2: /not\b|~|!|¬/i
TRUE.2: /(1|true)\b/i
FALSE.2: /(0|false)\b/i
NAME: /[^\W\d]\w*/
%ignore /\s+/
"""

#: Steps in postfix order, each an operation and, for "input", its name. Being flat, it needs no recursion.
Program = list[tuple[str, str]]


class _ToProgram(Transformer):
    def __default__(self, operation: str, children: list, meta: object) -> Program:
        if isinstance(children[0], Token):
            return [(str(operation), str(children[0]))]
        return [step for operand in children for step in operand] + [(str(operation), "")]


_PARSER = Lark(GRAMMAR, parser="lalr", lexer="basic", transformer=_ToProgram())


def read_formula(expression: str) -> tuple[Program, list[str]]:
    """Its steps, and its inputs in alphabetical order, with x2 before x10."""
    program = _parse(expression)
    names = sorted({name for operation, name in program if operation == "input"}, key=_natural_order)
    if not 1 <= len(names) <= MAX_BITS:
        raise _refuse(expression, f"it has {len(names):,} inputs; use from 1 to {MAX_BITS:,} names.")
    # A textbook's AB + BC would otherwise be read, in silence, as the OR of two inputs.
    words = [name for name in names if sum(map(str.isalpha, name)) > 1]
    if words and "+" in expression and not re.search("[*·]", expression):
        fix = "Put * between the inputs of a product, or write | for + if it is one name."
        raise _refuse(expression, f"{words[0]} could be one input or a product. {fix}")
    return program, names


def _parse(text: str) -> Program:
    if not isinstance(text, str) or not text.strip():
        raise _refuse(text, "use a formula with named inputs, such as a xor b.")
    if len(text) > MAX_CHARACTERS:
        raise _refuse(text, f"it has {len(text):,} characters; use at most {MAX_CHARACTERS:,}.")
    if max(accumulate((character == "(") - (character == ")") for character in text)) > MAX_NESTING:
        raise _refuse(text, f"nest parentheses at most {MAX_NESTING} deep.")
    try:
        return _PARSER.parse(text)  # type: ignore[return-value]  # lark's types omit the transformer
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", None) == "$END":
            raise _refuse(text, "it ends too soon; add the missing input or closing parenthesis.") from None
        at = error.pos_in_stream or 0
        fix = (
            "Join names with and (&), or (|), xor (^), not (~) and parentheses; "
            "each nand, nor or -> in a chain needs its own parentheses."
        )
        raise _refuse(text, f"cannot read {text[at : at + 12]!r} at character {at + 1}. {fix}") from None


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def _refuse(text: str, fix: str) -> InputError:
    return refuse("data.expression", text, fix)
