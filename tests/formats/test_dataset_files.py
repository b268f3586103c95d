"""Datasets with real numbers, categories and identifiers, as programs and archives save them."""

import csv
import gzip
import io
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from omegaconf import OmegaConf

from gatelab import read_table
from population_trainer.core.errors import InputError

BIRDS = pd.DataFrame(
    {
        "wing": [10.5, 12.25, -3.0, 7.125, 10.5, 9.0],
        "beak": ["long", "short", "very long", "long", "long", "short"],
        "kind": ["wren", "tit", "jay", "wren", "tit", "jay"],
    }
)
PLAIN = BIRDS.to_csv(index=False)
FROM_R = BIRDS.set_axis([str(n) for n in range(1, 7)])
ARFF = """% Some birds
@RELATION birds
@attribute wing real
@attribute 'beak' {long, short, 'very long'}
@attribute kind {wren,tit,jay}
@data
""" + BIRDS.to_csv(index=False, header=False, quoting=csv.QUOTE_NONNUMERIC, quotechar="'")


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=1, startcol=1)
    return file.getvalue()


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
    "UTF-16": BIRDS.to_csv(index=False, sep="\t").encode("utf-16"),
    "BirdId": BIRDS.set_axis([71, 12, 53, 94, 35, 16]).to_csv(index_label="BirdId"),
    "an empty column": BIRDS.assign(wing2=np.nan)[["wing", "wing2", "beak", "kind"]].to_csv(index=False),
    "lined up with tabs": BIRDS.to_csv(index=False, sep="\t").replace("0\t", "0\t\t"),
    "ARFF": ARFF,
    "workbook": workbook(birds=BIRDS, empty=pd.DataFrame()),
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
    with pytest.raises(InputError, match=r"(?s)identifier.*data\.outputs=1"):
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
    words = read("a b|lamp horn\n0 0|off low\n0 1|on low\n1 0|on low\n1 1|off high\n")
    assert (words.input_names, words.output_names) == (["a", "b"], ["lamp", "horn"])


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
        ("u v y\n0.5 1.5 1\n0.2 0\n0.3 0.1 0\n", "line 3: .* the row is too short"),
        (PLAIN.replace("12.25", "10-12"), "line 3: .* no plain number"),
        ("when,y\n2024-01,0\n2024-02,1\n2024-02,1\n", "line 2: .* no plain number"),
        *((PLAIN.replace("12.25", cell), "line 3: .* no plain number") for cell in ("12 cm", "$12", "inf")),
        (PLAIN.replace("12.25", "1e39"), "line 3: .* at most"),
        ("u,y\n5%,0\n7%,1\n9%,1\n", "line 2: .* no plain number"),
        (PLAIN.replace("jay", "Wren", 1), "line 4: .* nearly the 'wren'"),
        ('u,y\n"1,200",0\n"3,400",1\n', "line 2: .* may not be a decimal"),
        ("u;v;y\n1.200;0,5;0\n3.400;0,7;1\n", "line 2: .* other numbers have a point"),
        (PLAIN.replace("very long", '"very\nlong"'), "line 4: a quote"),
        (PLAIN + "46.375,,Total\n", "line 8: .* sum up the others"),
        (PLAIN.replace("10.5", "10.25", 1) + "46.125,,\n", "line 8: .* sum up the others"),
        (PLAIN + PLAIN, "line 8: the names of the columns come again"),
        ("n,u,y\n1,0.5,0\n2,0.1,1\n3,0.2,0\n", r"(?s)counts the rows.*data\.ignore=n"),
        ("0,1,2\n0.5,0.1,1\n0.2,0.3,0\n", "line 1: .* could be names or values"),
        ("0.5,cat\n0.7,cat\n", "1 distinct values"),
    ],
)
def test_what_cannot_be_trusted_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "choices",
    [
        {"ignore": 9},
        {"ignore": 3, "outputs": 3},
        {"categories": 1, "ignore": 1},
        {"header": "maybe"},
        {"missing": "guess"},
        {"sheet": "one"},
    ],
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_that_excel_saves(read, encoding):
    table = read("Größe;Café\r\n1,5;süß\r\n2,5;€\r\n3,5;süß\r\n".encode(encoding))
    assert (table.input_names, table.class_names) == (["Größe"], {"Café": ["süß", "€"]})


def test_a_workbook_with_several_sheets_needs_one_chosen(read):
    book = workbook(notes=pd.DataFrame({"by": ["me"]}), birds=BIRDS)
    with pytest.raises(InputError, match=r"^data\.sheet=null: .* notes, birds"):
        read(book)
    assert_holds_birds(read(book, sheet="birds"))


def test_arff_says_which_numbers_are_categories(read):
    text = "@relation r\n@attribute legs {2,4,6}\n@attribute u real\n@attribute class {a,b}\n@data\n"
    text += "2,1,a\n% odd\n6,?,b\n{0 4, 2 b}\n2,3,a\n"
    assert_array_equal(read(text).inputs, [[1, 0, 0, 1], [0, 0, 1, np.nan], [0, 1, 0, 0], [1, 0, 0, 3]])
    with pytest.raises(InputError, match="line 8: column 2"):
        read(text, missing="refuse")
    with pytest.raises(InputError, match=r"line 10: .* ARFF"):
        read(text.replace("2,3,a", "2,3%"))


@pytest.mark.parametrize(
    "bands", [("0-9", "10-19", "20+"), ("<5", "5 to 9", ">=10"), ("(0, 1.5]", "(1.5, 3]", "big")]
)
def test_ranges_are_categories(read, bands):
    frame = pd.DataFrame({"band": bands * 2, "kind": BIRDS["kind"]})
    assert read(frame.to_csv(index=False)).features == {"band": sorted(bands)}


@pytest.mark.parametrize("mark", ["", "NA", "?", "NaN", "#N/A"])
@pytest.mark.parametrize("saving", [{}, {"sep": "\t"}, {"header": False}])
def test_missing_values_are_filled_dropped_or_refused(read, mark, saving):
    frame = pd.concat([BIRDS, BIRDS], ignore_index=True).assign(hue=["red", "blue"] * 6)
    frame = frame[["wing", "hue", "beak", "kind"]]
    frame.loc[0, "wing"] = frame.loc[3, "beak"] = frame.loc[4, "kind"] = None
    text = frame.to_csv(index=False, na_rep=mark, **saving)
    table, kept = read(text), frame.dropna(subset="kind")
    assert_array_equal(table.inputs[:, 0], kept["wing"])
    assert_array_equal(table.inputs[:, 2:], pd.get_dummies(kept["beak"], dummy_na=True))
    assert (sum(table.missing_values.values()), table.incomplete_rows, table.classes) == (2, 1, 3)
    assert_array_equal(table.encode(kept.iloc[:, :3].to_numpy()), table.inputs)
    dropped = read(text, missing="drop")
    assert_array_equal(dropped.inputs[:, 0], frame.dropna()["wing"])
    assert (dropped.missing_values, dropped.incomplete_rows, len(dropped.input_names)) == ({}, 3, 5)
    with pytest.raises(InputError, match=r"line [12]: column 1 .*missing.*data\.missing"):
        read(text, missing="refuse")


def test_a_first_row_with_no_number_left_is_no_header(read):
    table = read("hue,size,y\nred,big,\nred,big,1\nblue,small,0\nblue,big,0\n")
    assert (list(table.features), table.incomplete_rows) == (["hue", "size"], 1)


def measurements(**columns):
    rng = np.random.default_rng(0)
    usual = {"u": rng.normal(size=30).round(3), "v": rng.normal(size=30).round(3)}
    first, *rest = ({name: np.resize(values, 30)} for name, values in columns.items())
    return pd.concat(map(pd.DataFrame, [first, usual, *rest]), axis=1).to_csv(index=False)


SCATTERED = np.random.default_rng(1).choice(900, 30, replace=False)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (measurements(Class=["a", "b"], shelf=[1, 2, 3]), "data.outputs=Class"),
        (measurements(cultivar=[1, 2, 3], proline=SCATTERED), "data.outputs=cultivar"),
        (measurements(grade=["a", "b"], hue=["red", "red", "blue"], w=[0.5, 1.5]), "data.outputs=grade"),
        (measurements(w=[0.5, 1.5], y1=SCATTERED, y2=-SCATTERED), "'data.outputs=[y1,y2]'"),
        (measurements(sample=np.sort(SCATTERED), kind=["a", "b"]), "data.ignore=sample"),
        (measurements(w=[0.5, 1.5], tag=SCATTERED.argsort(), kind=["a", "b"]), "data.ignore=tag"),
        (measurements(w=[0.5, 1.5], partNo=SCATTERED, kind=["a", "b"]), "data.ignore=partNo"),
        (measurements(patient_id=[7, 7, 8, 9], kind=["a", "b"]), "data.ignore=patient_id"),
        (measurements(case=SCATTERED + 842_000, kind=["a", "b"]), "data.ignore=case"),
        (
            measurements(
                n=range(30), label=["a", "b"], doors=["2", "5more"], day=[f"{n}/1/24" for n in range(30)]
            ),
            "data.outputs=label 'data.ignore=[n,day]' data.categories=doors",
        ),
    ],
    ids=lambda value: value.split("\n")[0],
)
def test_one_question_covers_every_doubt_and_its_answer_settles_them(read, text, answer):
    with pytest.raises(InputError) as question:
        read(text)
    assert str(question.value).endswith(f"to add: {answer}")
    table = read(text, **OmegaConf.from_dotlist(shlex.split(answer)).data)
    assert {"u", "v"} <= set(table.features)


def test_an_answer_keeps_what_was_given(read):
    with pytest.raises(InputError, match=r"'data\.ignore=\[v,n\]'$"):
        read(measurements(n=range(30), kind=["a", "b"]), ignore="v")


@pytest.mark.parametrize(
    ("columns", "classes"),
    [
        ({"area": SCATTERED, "price": SCATTERED * 7}, None),
        ({"hue": ["red", "blue"], "faulty": [0, 0, 1]}, 2),
        ({"x": [0.5, 1.5], "y": [2.5, 0.5], "kind": ["a", "b", "c"]}, 3),
        ({"class": [1, 2, 3], "target": [0.5, 1.5]}, None),
    ],
)
def test_an_ordinary_file_raises_no_question(read, columns, classes):
    table = read(measurements(**columns))
    assert (table.output_names, table.classes, table.left_out) == ([*columns][-1:], classes, [])
