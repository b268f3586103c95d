"""Table files: every way of saving a table reads alike, and what is unclear is refused with its line."""

import random
import re
import subprocess
import sys
from contextlib import suppress
from itertools import product
from math import nan

import pytest
from numpy.testing import assert_array_equal
from omegaconf import ListConfig

from gatelab.tasks.files import TableFile, read_table
from gatelab.tasks.formats import contents, lines
from population_trainer.core.errors import InputError

AND_NOT = "0,0,0\n0,1,0\n1,0,1\n1,1,0\n"  # not symmetric, so that swapped inputs show
NAMED = "a,b,out\n" + AND_NOT


@pytest.fixture
def read(tmp_path):
    def read(content, outputs=None, inputs=None):
        path = tmp_path / "table.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, outputs, inputs)

    return read


def assert_holds(table, expected):
    """`expected` maps each input, as a string of digits, to its outputs."""
    assert table.inputs.dtype == table.outputs.dtype == "float32"
    assert_array_equal(table.inputs.clip(min=0), [[int(bit) for bit in row] for row in sorted(expected)])
    assert_array_equal(table.outputs, [expected[row] for row in sorted(expected)])


def all_rows(bits):
    return ["".join(row) for row in product("01", repeat=bits)]


def random_table(rng, rows):
    outputs = rng.randint(1, 3)
    table = {row: rng.choices([0, 1, nan], k=outputs) for row in rows}
    table[rows[0]][0] = 1
    return table, outputs


def as_delimited(rng, table, outputs):
    false, true = rng.choice([("0", "1"), ("-1", "+1"), ("F", "t"), ("FALSE", "True"), ("0.0", "1e0")])
    spelled = {0: false, 1: true, nan: rng.choice(["-", "X", "?", "NaN"])}
    rows = [[spelled[value] for value in [*map(int, row), *values]] for row, values in table.items()]
    rows += rng.choices(rows, k=3)
    rng.shuffle(rows)
    width = len(rows[0])
    header = rng.choice([[], [[f"c{n}" for n in range(width)]]])
    text = rng.choice(["\n", "\r\n", "\n\n"]).join(
        map(rng.choice([",", ", ", ";", "\t", " ", "   "]).join, header + rows)
    )
    return text, list(range(width - outputs + 1, width + 1))


def as_pla(rng, table, outputs):
    kind = rng.choice(["fd", "fr", "fdr"])
    spelled = {0: "0", 1: rng.choice("14"), nan: rng.choice("-2")}
    terms = [row + rng.choice(" |\n") + "".join(map(spelled.get, values)) for row, values in table.items()]
    rng.shuffle(terms)
    return "\n".join([f".i {len(min(table))}", f".o {outputs}", f".type {kind}", *terms, ".e"]), None


@pytest.mark.parametrize("write", [as_delimited, as_pla])
def test_random_tables_survive_a_round_trip(read, write):
    rng = random.Random(0)
    for _ in range(200):
        table, outputs = random_table(rng, all_rows(rng.randint(1, 5)))
        assert_holds(read(*write(rng, table, outputs)), table)


def test_a_sample_of_a_wide_table_survives_a_round_trip(read):
    rng = random.Random(1)
    table, outputs = random_table(rng, [f"{rng.getrandbits(100):0100b}" for _ in range(200)])
    assert_holds(read(*as_delimited(rng, table, outputs)), table)


@pytest.mark.parametrize("write", [as_delimited, as_pla])
def test_damaged_files_give_a_table_or_an_input_error(read, write):
    rng = random.Random(2)
    debris = [b"", b"\xff", b"\0", b"\n.e\n", *(character.encode() for character in '\n\r\t ,;"#.-019x~|é')]
    for _ in range(1000):
        text, outputs = write(rng, *random_table(rng, all_rows(2)))
        content = bytearray(text.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(content))
            content[at : at + rng.choice([0, 1, 5, 100])] = rng.choice(debris)
        with suppress(InputError):
            read(bytes(content), rng.choice([outputs, None]))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (AND_NOT, "x1,x2,y"),
        ("# a b y\n0 0  0\n0 1\t0 # note\n\n1\t0\t1\n 1 1 0", "x1,x2,y"),
        ("My gate\n\n" + AND_NOT, "x1,x2,y"),
        ("\ufeff" + NAMED.replace("\n", "\r\n"), "a,b,out"),
        (NAMED.replace("\n", "\r"), "a,b,out"),
        (NAMED.replace(",", "\t").encode("utf-16"), "a,b,out"),
        ("a,b,out\n0,x,0\n1,0,1\n-,1,0\n", "a,b,out"),
        ('a,b,"|",out\n0,0,"|",0\n0,1,"|",0\n1,0,"|",1\n1,1,"|",0\n', "a,b,out"),
        (NAMED + "1,1,\n", "a,b,out"),
        ("Table 1,,\n,,\nRows,4\n" + NAMED + ",,\n", "a,b,out"),
        ("sep=;\n" + NAMED.replace(",", ";"), "a,b,out"),
        ("inputs,,output\n" + NAMED, "a,b,out"),
        ("".join(f",{line},\n" for line in NAMED.split()), "a,b,out"),
        ("".join('"' + line.replace(",", '","') + '"\n' for line in NAMED.split()), "a,b,out"),
        ("Bit #1\tBit 2\ttarget\n" + AND_NOT.replace(",", "\t"), "Bit #1,Bit 2,target"),
        ("x,y,f\n" + AND_NOT, "x,y,f"),
        ("p,q,F\n" + AND_NOT.replace("0", "F").replace("1", "T"), "p,q,F"),
        (NAMED.replace("0", "\N{MINUS SIGN}1"), "a,b,out"),
        (NAMED + "1,0,-\n", "a,b,out"),
        ("Table of a gate\n" + AND_NOT.replace(",", ", "), "x1,x2,y"),
        ("Gate no two\n" + AND_NOT.replace(",", "\t"), "x1,x2,y"),
        ("\ta\tb\tout\n" + AND_NOT.replace(",", "\t"), "a,b,out"),
        ("a\t\tb\tout\n0\t\t0\t0\n0\t\t1\t0\n1\t\t0\t1\n1\t\t1\t0\n", "a,b,out"),
        (NAMED.replace("0\n", "0# off\n"), "a,b,out"),
        (".i 2\n.o 1# one\n10 1# the only term\n", "x1,x2,y"),
        (NAMED.replace(",", "|"), "a,b,out"),
        ("a b|out\n---+---\n0 0|0\n0 1|0\n1 0|1\n1 1|0\n", "a,b,out"),
        ("a b | out\n~~~~~~~~~\n0 0 | 0\n0 1 | 0\n1 0 | 1\n1 1 | 0\n", "a,b,out"),
        ("a,b,,out\n0,0,,0\n0,1,,0\n1,0,,1\n1,1,,0\n", "a,b,out"),
        (
            "# Gates\nOne, two.\n|a|b|**out**|\n|:-:|-|--:|\n|0|0|0|\n|0|1|0|\n|1|0|`1`|\n|1|1|0|\nDone.",
            "a,b,out",
        ),
        ("a | b | out\n--|---|---\n" + AND_NOT.replace(",", " | "), "a,b,out"),
        (",a,b,out\n7,0,0,0\n3,0,1,0\n4,1,0,1\n9,1,1,0\n", "a,b,out"),
        ("\ta\tb\tout\n0\t0\t0\t0\n1\t0\t1\t0\n2\t1\t0\t1\n3\t1\t1\t0\n", "a,b,out"),
        (",0,1,2\n0,0,0,0\n1,0,1,0\n2,1,0,1\n3,1,1,0\n", "0,1,2"),
        ("a,b,out,note\n0,0,0,ok\n0,1,0,\n1,0,1,on, at last\n1,1,0,ok\n", "a,b,out"),
        ("a,b,out,why\n0,0,0,both off\n0,1,0,\n1,0,1,\n1,1,0,b wins\n", "a,b,out"),
        ("0 0 0\n0 1 0\n1 0 1 the only one\n1 1 0\n", "x1,x2,y"),
        ("# note\n.i 2\n.o 1\n.ilb a b\n.ob out\n.p 7\n1\n0|1\n", "a,b,out"),
    ],
)
def test_ways_of_saving_one_table(read, text, names):
    table = read(text)
    assert_holds(table, {"00": [0], "01": [0], "10": [1], "11": [0]})
    assert table.input_names + table.output_names == names.split(",")


def test_a_dont_care_input_stands_for_both_of_its_values(read):
    rng = random.Random(4)
    for _ in range(50):
        cubes = ["".join(rng.choices("01x", k=4)) for _ in range(3)]
        covered = [row for row in all_rows(4) if any(re.match(cube.replace("x", "."), row) for cube in cubes)]
        table = read("a b c d | on\n" + "".join(f"{' '.join(cube)} | 1\n" for cube in cubes))
        assert_holds(table, dict.fromkeys(covered, (1,)))


@pytest.mark.parametrize("kind", ["f", "fd", "fr"])
def test_overlapping_cubes_mean_what_the_type_says(read, kind):
    rng = random.Random(3)
    for _ in range(100):
        terms = [("".join(rng.choices("01-", k=4)), rng.choice("01-~")) for _ in range(4)]
        text = f".i 4\n.o 2\n.type {kind}\n---- ~1\n" + "".join(f"{cube} {says}~\n" for cube, says in terms)
        expected = {}
        for row in all_rows(4):
            said = {s for cube, s in terms if all(c in (bit, "-") for c, bit in zip(cube, row, strict=True))}
            if kind == "fr" and said >= {"0", "1"}:
                with pytest.raises(InputError, match=f"y1 is false here but true .* inputs {row}"):
                    read(text)
                break
            is_open = {"f": False, "fd": "-" in said, "fr": not said & {"0", "1"}}[kind]
            expected[row] = [nan if is_open else "1" in said, 1]
        else:
            assert_holds(read(text), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NAMED + "1,0\n", "line 6: column 3 .out. holds nothing"),
        (NAMED + "1,0,0,1\n", "line 6: expected 3 cells, as line 1 has, in '1,0,0,1', found 4"),
        ("a,b,y\n0,0\n" + AND_NOT, "line 2: column 3 .y. holds nothing"),
        ("0,oops,0\n" + AND_NOT, "line 1: '0,oops,0' could be names or values"),
        ("T,oops,F\nT,T,T\n", "line 1: column 2 holds 'oops'"),
        ("000\n" + AND_NOT, "line 1: '000' could be"),
        ("a,b,c,y\n" + AND_NOT.replace("\n", ",\n"), "the last column, 4, is empty"),
        ("00 0\n01 1\n", "line 1: column 1 holds '00'"),
        (NAMED + "1,x,0\n", "line 6: another row gives the inputs 10 a different output"),
        (NAMED + "1,x,0\n,1,0\n", "line 6: column 2 .b. holds 'x', but only a truth table"),
        pytest.param("0," * 21 + "0\n" + "x," * 21 + "1", "line 2: its don't-cares bring", id="many x"),
        ("a,b,y\nV,W,X\n" + AND_NOT, "line 1: both this line and line 2"),
        (",a,y\n" + AND_NOT, "line 2: column 1 .* has no name"),
        ("a,a,y\n" + AND_NOT, "line 1: 2 columns are named 'a'"),
        ("a,b,y\n", "line 1: found no row"),
        ('{"x": [[0, 1]], "y": [1]}', "this is JSON"),
        ("+1 1:0.5 3:2e-3\n-1 2:1\n", "this is a LIBSVM file"),
        (b"PAR1\x15\x04", "this is a Parquet file"),
        (b"PK\x03\x04\x14\0", "this is a ZIP archive"),
        (b"\x01\0\xff", "this is not text"),
        ("# nothing\n", "data.path=.* empty"),
        ("0,-\n1,-\n", "data.path=.* every output is a don't-care"),
        pytest.param("0," * 1025 + "0", "line 1: .* inputs to 1,025", id="wide"),
        pytest.param("0," * 60_000, "line 1: it has over 100,000 characters", id="long line"),
        (".i 64\n.o 1\n", "line 1: .* from 1 to 20 inputs"),
        (".i 20\n.o 65\n", "line 2: .* output cells"),
        pytest.param(".i 20\n.o 1\n" + ("-" * 20 + "1\n") * 2000, "line 1027: .* cover over", id="overlap"),
        (".i 2\n.o 1\n0 1\n01 1\n1 1\n1 1\n", "line 3: '0 1' has 2 characters"),
        (".i 2\n.o 1\n0x 1\n", "line 3: this term holds 'x'"),
        (".i 2\n.o 1\n.type fr\n0- 1\n-1 0\n", "line 5: y is false here but true on line 4, for inputs 01"),
        (".i 2\n.o 1\n.type fdr\n0- 1\n10 0\n", "line 3: .* inputs 11"),
        (".i 2\n.o 1\n.ilb a\n", "line 3: expected 2 names"),
        (".i 2\n.o 1\n.e\n11 1\n", "line 4: .* follows the end"),
        (".i 2\n.o 1\n11 1\n.i 3\n", "line 4: .i is on line 1 too"),
        (".i 2\n11 1\n", "line 2: .* before .i and .o"),
        (".model adder\n", "line 1: '.model' is not supported"),
    ],
)
def test_unclear_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("module", "limit"), [(contents, "MAX_BYTES"), (lines, "MAX_LINES")])
def test_large_files_are_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match="use a file of at most"):
        read(NAMED)


@pytest.mark.parametrize("outputs", [["c", "s"], ListConfig(["c", "s"]), [4, 1]])
def test_outputs_are_picked_by_name_or_position(read, outputs):
    table = read("s,a,b,c\n0,0,0,0\n1,0,1,0\n0,1,1,1\n", outputs)
    assert (table.input_names, table.output_names) == (["a", "b"], ["c", "s"])
    assert_holds(table, {"00": [0, 0], "01": [0, 1], "11": [1, 0]})


GATES = "p,q,NAND,OR,SAME\n0,0,1,0,1\n0,1,1,1,0\n1,0,1,1,0\n1,1,0,1,1\n"
DIGITS = "".join(f"{' '.join(f'{n:04b}')} {int(n > 4)} {int(n % 3 == 0)}\n" for n in range(10))


@pytest.mark.parametrize(
    ("text", "outputs", "inputs"),
    [
        (GATES, None, "[p,q]"),
        (GATES, "SAME", "[p,q]"),
        (GATES, ["NAND", "SAME"], "[p,q]"),
        (GATES + "0,1,1,1,0\n", None, "[p,q]"),
        (GATES.replace("0", "-1"), None, "[p,q]"),
        (GATES.replace("p,q", "bit 1,null"), None, "[1,2]"),
        ("\n".join(",".join(line.split(",")[::-1]) for line in GATES.split()), "SAME", "[q,p]"),
        (DIGITS, None, "[1,2,3,4]"),  # ten of the sixteen rows
        (
            "".join(f"{a} {b} {a & b} {c} {a & b | c}\n" for a, b, c in product((0, 1), repeat=3)),
            5,
            "[1,2,4]",
        ),
    ],
)
def test_columns_that_may_be_further_outputs_are_asked_about(read, text, outputs, inputs):
    with pytest.raises(InputError, match=r"^data\.inputs=null") as refusal:
        read(text, outputs)
    assert f"'data.inputs={inputs}', or" in str(refusal.value)


@pytest.mark.parametrize(
    ("outputs", "inputs", "names", "expected"),
    [
        ("SAME", ["p", "q"], "p,q,SAME", {"00": [1], "01": [0], "10": [0], "11": [1]}),
        ("p", [2, 3, 4], "q,NAND,OR,p", {"010": [0], "111": [0], "011": [1], "101": [1]}),
        (
            None,
            [2, 1],
            "q,p,NAND,OR,SAME",
            {"00": [1, 0, 1], "01": [1, 1, 0], "10": [1, 1, 0], "11": [0, 1, 1]},
        ),
    ],
)
def test_inputs_are_picked_by_name_or_position(read, outputs, inputs, names, expected):
    table = read(GATES, outputs, inputs)
    assert table.input_names + table.output_names == names.split(",")
    assert_holds(table, expected)


@pytest.mark.parametrize(
    ("text", "outputs", "inputs"),
    [
        *((NAMED, None, inputs) for inputs in ("z", 0, [], ["a", 1], [1, 2, 3])),
        (NAMED, "b", ["a", "b"]),
        (".i 1\n.o 1\n1 1\n", None, 1),
    ],
)
def test_bad_inputs_are_refused(read, text, outputs, inputs):
    with pytest.raises(InputError, match=r"^data\.inputs="):
        read(text, outputs, inputs)


def test_inputs_are_read_as_written_and_outputs_as_classes(read):
    table = read("a,b,y\n1,1,-1\n-1,0,-1\n1,0,1\n-1,1,-1\n")
    assert table.inputs.tolist() == [[-1, 0], [-1, 1], [1, 0], [1, 1]]
    assert table.outputs.tolist() == [[0], [0], [1], [0]]


def test_outputs_picks_among_the_outputs_of_a_pla(read):
    assert_holds(read(".i 1\n.o 2\n.ob same other\n0 01\n1 10\n", "other"), {"0": [1], "1": [0]})


@pytest.mark.parametrize("outputs", ["z", 0, 4, True, 1.0, [], ["a", 1], ["a", "b", "out"]])
def test_bad_outputs_are_refused(read, outputs):
    with pytest.raises(InputError, match=r"^data\.outputs="):
        read(NAMED, outputs)


def test_paths(tmp_path, monkeypatch):
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2024").write_text(NAMED)
    assert TableFile("~/2024").name == TableFile(2024).name == "2024"
    for path in ("missing.csv", tmp_path, "", None, "x" * 5000):
        with pytest.raises(InputError, match=r"^data\.path="):
            TableFile(path)


def test_reading_does_not_import_torch():
    code = "import sys; from gatelab import read_table; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
