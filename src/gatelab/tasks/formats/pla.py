"""Truth tables in Berkeley's PLA format: keywords, then terms that each cover a cube of rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gatelab.tasks.formats.columns import Choices, numbered, positions_of
from gatelab.tasks.formats.lines import Line, checked_names, quoted
from gatelab.tasks.table import Table
from gatelab.tasks.task import MAX_LISTED_BITS, all_inputs
from population_trainer.core.errors import refuse

MAX_OUTPUTS = 1024
MAX_CELLS = 2**26
MAX_COVERED_CELLS = 2**30  # summed over the terms; it bounds the time that overlapping cubes can take

KEYWORDS = (".i", ".o", ".ilb", ".ob", ".type", ".p", ".e", ".end")
TRUE, FALSE, DONT_CARE = 1, 2, 4  # flags, since several terms may speak of one cell
#: What an output character says under each .type. Any other says nothing.
SAYS = {
    "f": {"1": TRUE},
    "fd": {"1": TRUE, "-": DONT_CARE},
    "fr": {"1": TRUE, "0": FALSE},
    "fdr": {"1": TRUE, "0": FALSE, "-": DONT_CARE},
}
_PLAIN_SPELLING = str.maketrans("24", "-1", " \t|")
_INDEX: dict[str, int | slice] = {"0": 0, "1": 1, "-": slice(None)}


@dataclass
class _Pla:
    keywords: dict[str, Line] = field(default_factory=dict)
    terms: list[Line] = field(default_factory=list)  # each in its plain spelling, on the line where it starts
    inputs: int = 0
    outputs: int = 0
    type: str = "fd"

    def names(self, keyword: str, count: int) -> list[str] | None:
        line = self.keywords.get(keyword)
        return line and checked_names(line, line.text.split()[1:], count, "Name each one, on this line.")


def read_pla(lines: Iterator[Line], choices: Choices) -> Table:
    for key in ("inputs", "ignore", "categories", "reals", "header"):
        if (value := getattr(choices, key)) is not None:
            raise refuse(f"data.{key}", value, "a PLA says itself what its columns are; leave this null.")
    pla = _parse(line._replace(text=line.text.strip()) for line in lines)
    input_names = pla.names(".ilb", pla.inputs) or numbered("x", pla.inputs)
    output_names = pla.names(".ob", pla.outputs) or numbered("y", pla.outputs)
    kept = list(range(pla.outputs))
    if choices.outputs is not None:
        kept = positions_of("data.outputs", choices.outputs, output_names, pla.outputs)

    said = _cover(pla)
    _check_cells(pla, said, output_names)
    said = said.take(kept, axis=1)
    values = (said & TRUE).astype(np.float32)
    values[said == 0 if pla.type == "fr" else said & DONT_CARE > 0] = np.nan
    return Table(all_inputs(pla.inputs), values, input_names, [output_names[n] for n in kept])


def _parse(lines: Iterator[Line]) -> _Pla:
    pla = _Pla()
    for line in lines:
        if ".e" in pla.keywords or ".end" in pla.keywords:
            raise line.error(f"{quoted(line.text)} follows the end, .e. Move it above, or remove it.")
        if line.text.startswith("."):
            _read_keyword(pla, line)
        elif pla.inputs and pla.outputs:
            pla.terms.append(_read_term(pla, line, lines))
        else:
            raise line.error(
                f"{quoted(line.text)} comes before .i and .o. Put them first, or start it with #."
            )
    if not (pla.inputs and pla.outputs):
        raise line.error("the file ends without .i and .o. Add them, with the numbers of inputs and outputs.")
    return pla


def _read_keyword(pla: _Pla, line: Line) -> None:
    keyword, *words = line.text.split()
    if keyword not in KEYWORDS:
        raise line.error(f"{quoted(keyword)} is not supported. Use a PLA with only {', '.join(KEYWORDS)}.")
    if keyword in pla.keywords:
        raise line.error(f"{keyword} is on line {pla.keywords[keyword].number} too. Keep one.")
    pla.keywords[keyword] = line
    value = " ".join(words)
    if keyword == ".i":
        pla.inputs = _count(line, value, MAX_LISTED_BITS, "inputs, since every row of a PLA is listed")
    elif keyword == ".o":
        pla.outputs = _count(line, value, MAX_OUTPUTS, "outputs")
    elif keyword == ".type":
        if value not in SAYS:
            raise line.error(f"{quoted(line.text)} is not supported. Use one of {', '.join(SAYS)}.")
        pla.type = value
    if 2**pla.inputs * pla.outputs > MAX_CELLS:
        raise line.error(
            f"the table would have over {MAX_CELLS:,} output cells. Use fewer inputs or outputs."
        )


def _count(line: Line, value: str, most: int, what: str) -> int:
    if not (re.fullmatch("[0-9]{1,9}", value) and 1 <= int(value) <= most):
        raise line.error(f"cannot take {quoted(line.text)}. Use from 1 to {most:,} {what}.")
    return int(value)


def _read_term(pla: _Pla, start: Line, rest: Iterator[Line]) -> Line:
    """A term may run over several lines but must end with one, or a short row would shift all below it."""
    term = start.text.translate(_PLAIN_SPELLING)
    length, on_first_line = pla.inputs + pla.outputs, len(term)
    while len(term) < length and (line := next(rest, None)) and not line.text.startswith("."):
        term += line.text.translate(_PLAIN_SPELLING)
    if len(term) != length:
        problem = f"{quoted(start.text)} has {on_first_line} characters."
        raise start.error(f"{problem} Give a term {length}: .i {pla.inputs} and .o {pla.outputs}.")
    if stray := term[: pla.inputs].strip("01-") or term[pla.inputs :].strip("01-~"):
        raise start.error(f"this term holds {stray[0]!r}. Use 0, 1 or -, and in outputs also ~.")
    return Line(start.path, start.number, term)


def _cover(pla: _Pla) -> np.ndarray:
    """The flags of all that the terms say of each cell, [rows, outputs]."""
    covered = 0
    for term in pla.terms:
        covered += 2 ** term.text.count("-", 0, pla.inputs) * pla.outputs
        if covered > MAX_COVERED_CELLS:
            raise term.error(f"the terms so far cover over {MAX_COVERED_CELLS:,} cells. Use fewer terms.")
    flags_of = np.array([SAYS[pla.type].get(chr(code), 0) for code in range(128)], np.uint8)
    characters = np.frombuffer("".join(term.text[pla.inputs :] for term in pla.terms).encode(), np.uint8)
    # With an axis for each input, a cube is a slice.
    said = np.zeros((2,) * pla.inputs + (pla.outputs,), np.uint8)
    for term, flags in zip(pla.terms, flags_of[characters].reshape(-1, pla.outputs), strict=True):
        cube = said[tuple(map(_INDEX.__getitem__, term.text[: pla.inputs]))]
        cube |= flags
    return said.reshape(-1, pla.outputs)


def _check_cells(pla: _Pla, said: np.ndarray, output_names: list[str]) -> None:
    def first(cells: np.ndarray) -> tuple[str, int]:
        row, output = divmod(int(cells.argmax()), pla.outputs)
        return f"{row:0{pla.inputs}b}", output

    contradicted = said & (TRUE | FALSE) == TRUE | FALSE
    if contradicted.any():
        row, output = first(contradicted)
        covers = re.compile("".join(f"[{bit}-]" for bit in row)).match
        saying = {term.text[pla.inputs + output]: term for term in pla.terms if covers(term.text)}
        problem = (
            f"{output_names[output]} is false here but true on line {saying['1'].number}, for inputs {row}."
        )
        raise saying["0"].error(f"{problem} Correct or remove one of these contradictory terms.")
    if pla.type == "fdr" and not said.all():
        row, output = first(said == 0)
        problem = f"type fdr lists every cell, but no term gives {output_names[output]} for inputs {row}."
        raise pla.keywords[".type"].error(f"{problem} Add one, or use .type fr.")
