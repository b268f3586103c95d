"""Datasets with real numbers, categories and identifiers, as programs and archives save them."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatelab import read_table
from population_trainer.errors import InputError

BIRDS = pd.DataFrame(
    {
        "wing": [10.5, 12.25, -3.0, 7.125, 10.5, 9.0],
        "beak": ["long", "short", "very long", "long", "long", "short"],
        "kind": ["wren", "tit", "jay", "wren", "tit", "jay"],
    }
)
PLAIN = BIRDS.to_csv(index=False)
FROM_R = BIRDS.set_axis([str(n) for n in range(1, 7)])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", **choices):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **choices)

    return read


def assert_holds_birds(table):
    assert_array_equal(table.inputs, pd.get_dummies(BIRDS[["wing", "beak"]]).to_numpy("float32"))
    (names,) = table.class_names.values()
    assert [names[int(number)] for number in table.outputs[:, 0]] == BIRDS["kind"].tolist()
    assert (table.classes, table.is_sample) == (3, True)


SAVED = {
    "plain": PLAIN,
    "no header, blank last line": BIRDS.to_csv(index=False, header=False) + "\n",
    "pandas": BIRDS.to_csv(),
    "pandas, with tabs": BIRDS.to_csv(sep="\t"),
    "pandas, read and saved again": pd.read_csv(io.StringIO(BIRDS.to_csv())).to_csv(index=False),
    "write.csv": FROM_R.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "write.table": FROM_R.to_csv(sep=" ", quoting=csv.QUOTE_NONNUMERIC, index_label=False),
    "named rows": BIRDS.set_axis([f"bird {c}" for c in "abcdef"]).to_csv(sep="\t", index_label=False),
    "Id": BIRDS.to_csv(index_label="Id"),
    "identifiers": BIRDS.set_axis([f"ring_{n}" for n in range(6)]).to_csv(index_label="ring"),
    "semicolons": BIRDS.to_csv(index=False, sep=";", decimal=","),
    "semicolons, no header": BIRDS.to_csv(index=False, header=False, sep=";", decimal=","),
    "quoted decimal commas": BIRDS.to_csv(index=False, decimal=","),
    "Markdown": "Some birds, as seen.\n\n" + BIRDS.to_markdown(),
    "notes": BIRDS.assign(Comment=["", "see # 2", "", "odd", "odd", ""]).to_csv(index=False),
    "title": "Birds of the garden\n" + BIRDS.to_csv(index=False, sep="\t"),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_one_dataset(read, way):
    assert_holds_birds(read(SAVED[way]))


def test_gzip(read):
    packed = gzip.compress(PLAIN.encode())
    assert_holds_birds(read(packed, "birds.csv.gz"))
    for damaged in (packed[:-12], PLAIN.encode()):
        with pytest.raises(InputError, match=r"^data\.path=.* cannot read it"):
            read(damaged, "birds.csv.gz")


def test_a_leading_class_and_a_trailing_identifier(read):
    rows = [(1, 1, 3), (0, 2, 1), (1, 3, 1), (0, 1, 2)]
    text = "".join(f" {y} {a} {b} item_{n}\n" for n, (y, a, b) in enumerate(rows))
    with pytest.raises(InputError, match=r"identifier.*data\.outputs=1"):
        read(text)
    table = read(text, outputs=1)
    assert np.hstack([table.outputs, table.inputs]).tolist() == [*map(list, rows)]
    assert table.left_out == ["column 4"]
    table = read(text, outputs=1, categories=[2, 3])
    assert table.inputs[0].tolist() == [1, 0, 0, 0, 0, 1]
    assert_array_equal(table.encode(np.array(rows, float)[:, 1:]), table.inputs)


@pytest.mark.parametrize("header", ["", "left,right,result\n"])
def test_a_file_of_nothing_but_words(read, header):
    rows = ["x,x,won", "x,o,won", "o,b,lost", "b,x,lost", "o,o,lost", "x,b,won", "b,b,lost"]
    table = read(header + "\n".join(rows))
    assert [",".join(table.decode(x)) for x in table.inputs] == [row[:3] for row in rows]
    assert table.outputs[:, 0].tolist() == [row.endswith("won") for row in rows]


def test_a_column_of_nothing_but_x_is_no_dont_care(read):
    assert read("x,o,won\nx,b,lost\nx,o,lost\nx,o,won\nx,b,won\n").input_names == ["x1=x", "x2=o"]


def test_a_gap_or_a_bar_parts_the_inputs_from_several_outputs(read):
    text = "a b | sum carry\n0 0 | 0 0\n0 1 | 1 0\n1 0 | 1 0\n1 1 | 0 1\n"
    for saved in (text, text.replace(" ", ",").replace("|", "")):
        assert read(saved).outputs.tolist() == [[0, 0], [1, 0], [1, 0], [0, 1]]
        assert read(saved, outputs="carry").input_names == ["a", "b"]


def test_numbered_classes_of_a_truth_table(read):
    table = read("1,1,1\n0,1,2\n1,0,2\n0,0,1\n0,0,1\n")
    assert table.outputs[:, 0].tolist() == [0, 1, 1, 0]
    assert (table.class_names, table.is_sample) == ({"y": ["1", "2"]}, False)


def test_every_row_is_kept_where_an_input_has_both_labels(read):
    table = read("a,y\n1,0\n0,1\n1,1\n1,0\n")
    assert np.hstack([table.inputs, table.outputs]).tolist() == [[1, 0], [0, 1], [1, 1], [1, 0]]


def test_an_output_is_a_class_or_an_amount(read):
    text = "0.5,10\n0.7,9\n0.1,10\n"
    assert read(text).class_names == {"y": ["9", "10"]}
    for table in (read(text, reals=2), read(text.replace("9", "9.5"))):
        assert (table.classes, table.outputs[0, 0]) == (None, 10)


def test_each_question_has_an_answer(read):
    counted = "n,u,y\n1,0.5,0\n2,0.1,1\n3,0.2,0\n"
    assert read(counted, ignore=1).input_names == ["u"]
    assert read(counted, reals=1).input_names == read(counted, inputs=[1, 2]).input_names == ["n", "u"]
    years = "2019,2020,trend\n1.5,2.5,up\n1.5,3.5,up\n2.5,1.5,up\n3.5,0.5,down\n"
    with pytest.raises(InputError, match=r"line 1: .*data\.header=true"):
        read(years)
    assert read(years, header=True).input_names == ["2019", "2020"]
    assert len(read(years, header=False).inputs) == 5
    assert read(PLAIN.replace("short", "?"), ignore="beak").input_names == ["wing"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((PLAIN.replace("12.25", gap), "line 3: column 1 .wing.*missing") for gap in ("", "NA", "?", "NaN")),
        (PLAIN.replace("very long", "?"), "line 4: column 2 .beak.*missing"),
        (PLAIN.replace("jay", ""), "line 4: column 3 .kind.*missing"),
        ("u\tv\ty\n0.5\t1.5\t1\n0.2\t\t0\n", "line 3: column 2 .v.*missing"),
        ("0.5,1\n0.7,?\n0.1,0\n", "line 2: column 2 .*missing"),
        ("?,1.5,1\n0.2,0.1,0\n0.3,0.1,0\n", "line 1: column 1 .*missing"),
        *((PLAIN.replace("12.25", cell), "line 3: .* no plain number") for cell in ("12 cm", "$12", "inf")),
        (PLAIN.replace("12.25", "1e39"), "line 3: .* at most"),
        ("u,y\n5%,0\n7%,1\n9%,1\n", "line 2: .* no plain number"),
        (PLAIN.replace("jay", "Wren", 1), "line 4: .* nearly the 'wren'"),
        ('u,y\n"1,200",0\n"3,400",1\n', "line 2: .* may not be a decimal"),
        ("u;v;y\n1.200;0,5;0\n3.400;0,7;1\n", "line 2: .* other numbers have a point"),
        (PLAIN.replace("very long", '"very\nlong"'), "line 4: a quote"),
        (PLAIN + PLAIN, "line 8: the names of the columns come again"),
        ("n,u,y\n1,0.5,0\n2,0.1,1\n3,0.2,0\n", r"counts the rows.*data\.ignore=1"),
        ("0,1,2\n0.5,0.1,1\n0.2,0.3,0\n", "line 1: .* could be names or values"),
        ("0.5,cat\n0.7,cat\n", "1 distinct values"),
    ],
)
def test_what_cannot_be_trusted_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "choices",
    [{"ignore": 9}, {"ignore": 3, "outputs": 3}, {"categories": 1, "ignore": 1}, {"header": "maybe"}],
)
def test_bad_choices_are_refused_by_their_key(read, choices):
    with pytest.raises(InputError, match=rf"^data\.{next(iter(choices))}="):
        read(PLAIN, **choices)


def test_new_rows_are_encoded_as_the_files_were(read):
    table = read(PLAIN)
    assert_array_equal(table.encode(BIRDS[["kind", "beak", "wing"]]), table.inputs)
    assert table.encode([[2, "short"]]).tolist() == [[2, 0, 1, 0]]
    for rows, fix in ([[2, "flat"]], "one of long, short"), ([["big", "long"]], "a number"), ([[2]], "wing"):
        with pytest.raises(InputError, match=fix):
            table.encode(rows)
