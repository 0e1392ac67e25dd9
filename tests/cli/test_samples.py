"""`run` over folders of photos, tables and long arrays."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mxdc
from support.graphs import Sketch


def saved(sketch, weights=None):
    mxdc.save(mxdc.Model(sketch.model().graph, weights), "graph.json")


@pytest.fixture
def weighing(cli):
    """A model that gives a + 10 b + 100 c."""
    s = Sketch()
    s.add("FullyConnected", s.var("data"), s.var("w"), num_hidden=1, no_bias=True, name="sum")
    saved(s, {"w": np.float32([[1, 10, 100]])})


@pytest.fixture
def colours(cli):
    """A classifier whose scores are a photo's mean red, green and blue."""
    s = Sketch()
    s.add("Flatten", s.add("Pooling", s.var("data"), global_pool=True, pool_type="avg"), name="colour")
    saved(s)
    Path("photos/more").mkdir(parents=True)


def photo(path, colour, size=(4, 4)):
    Image.new("RGB", size, colour).save(path)


def rows(path="out.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "content",
    [
        b"1,2,3\n4,5,6.5\n",
        b"\xef\xbb\xbfa,b,c\r\n1,2,3\r\n\r\n,,\r\n4,5,6.5",
        b"Sales; 2019;;\n\na;b;c\n1;2;3\n4;5;6,5\n",
        b"sep=;\n1;2;3;\n4;5;6,5;\n",
        b',a,b,c\n0,1,2,3\n1,4,5,"6,5"\n',
        b",0,1,2\n0,1,2,3\n1,4,5,6.5\n",
        b"# a b c\n1.0e+00 2 3\n4 5 6.5\n",
        "a\tb\tc\n1\t2\t3\n4\t5\t6,5\n".encode("utf-16"),
        b"Gr\xf6\xdfe, b, c\r1, 2, 3\r4, 5, 6.5\r",
    ],
)
def test_a_table_as_people_save_it(cli, weighing, content):
    Path("rows.csv").write_bytes(content)
    assert cli("run", "--input", "data=rows.csv", "-o", "out.csv").status == 0
    assert rows() == [["sample", "sum_output"], ["0", "321.0"], ["1", "704.0"]]


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("1,234;0;0\n", "--decimal", ["--decimal", "comma"], 1.234),
        ("1.234;0;0\n", "--decimal", ["--decimal", "comma"], 1234),
        ("0,1,2\n3,0,0\n", "--no-header", ["--header"], 3),
        ("0,1,2\n3,0,0\n", "--header", ["--no-header"], 210),
        ("y,a,b,c\n9,1,2,3\n", "takes 3", ["--columns", "a,3-4"], 321),
        ("a,b,kind,c\n1,2,x,3\n1,2,3,4\n", "line 2", ["--columns", "a,b,c"], 321),
    ],
)
def test_an_unclear_table_stops_and_names_the_option(cli, weighing, content, message, options, expected):
    Path("rows.csv").write_text(content)
    done = cli("run", "--input", "data=rows.csv")
    assert done.status == 2 and message in done.err
    assert cli("run", "--input", "data=rows.csv", "-o", "out.csv", *options).status == 0
    assert float(rows()[1][1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("1,,3\n1,2,3\n", 1),
        ("1,x,3\n1,2,3\n", 1),
        ("x,2,3\n1,2,3\n1,2,3\n", 1),
        ("1,2,3\n1,2,3\n1,2,3\n1,2,3,4\n", 4),
        ("1,2,3\n1,2,3\n1,2,3\n1,2\n", 4),
        ("1;2;3,5\n1;2;3.5\n", 2),
    ],
)
def test_a_bad_row_is_never_skipped(cli, weighing, content, line):
    Path("rows.csv").write_text(content)
    done = cli("run", "--input", "data=rows.csv", "-o", "out.csv")
    assert done.status == 2 and f"line {line}" in done.err
    assert not Path("out.csv").exists()


def test_a_first_column_of_text_names_the_samples(cli, weighing):
    Path("rows.tsv").write_text("id\ta\tb\tc\n=1+1\t-1\t0\t0\n")
    cli("run", "--input", "data=rows.tsv", "-o", "out.csv")
    assert rows()[1] == ["'=1+1", "-1.0"]


def test_further_columns_of_text_are_left_out_with_a_warning(cli, weighing):
    Path("rows.csv").write_text("a,id,b,c,remark\n1,first,2,3,fine\n")
    assert "`remark`" in cli("run", "--input", "data=rows.csv", "-o", "out.csv").err
    assert rows()[1] == ["first", "321.0"]


def test_other_commands_take_a_table_as_one_batch(cli, weighing):
    Path("rows.csv").write_text("1,2,3\n4,5,6\n")
    assert json.loads(cli("infer", "--input", "data=rows.csv", "--json").out)["outputs"][0]["shape"] == [2, 1]


@pytest.mark.parametrize("options", [[], ["--batch-size", "2"], ["--shape", "data=1,3,2,2"]])
def test_a_folder_gives_a_row_for_each_photo_that_can_be_read(cli, colours, options):
    photo("photos/-a.png", (9, 0, 0))
    photo("photos/b.png", (0, 8, 0), (5, 3))
    photo("photos/c.PNG", (0, 6, 0), (5, 3))
    photo("photos/more/d.png", (0, 0, 7))
    Path("photos/broken.jpg").write_bytes(b"\xff\xd8\xff nothing")
    Path("photos/._b.png").write_bytes(b"a resource fork")
    Path("photos/notes.txt").write_text("hello")
    Path("names.txt").write_text("red\n@green\nblue\n")
    done = cli("run", "--input", "data=photos", "--top", "1", "--labels", "names.txt", "-o", "out.csv", *options)
    assert done.status == 0 and "broken.jpg" in done.err and "._b" not in done.err
    assert rows() == [
        ["sample", "class_1", "score_1", "label_1"],
        ["'-a.png", "0", "9.0", "red"],
        ["b.png", "1", "8.0", "'@green"],
        ["c.PNG", "1", "6.0", "'@green"],
        ["more/d.png", "2", "7.0", "blue"],
    ]


def test_a_glob_goes_to_json_lines_and_to_arrays(cli, colours):
    for level in range(3):
        photo(f"photos/{level}.png", (level, 0, 0))
    photo("photos/other.bmp", (9, 9, 9))
    cli("run", "--input", "data=photos/*.png", "-o", "out.jsonl")
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert lines[2] == {"sample": "2.png", "outputs": {"colour_output": [2, 0, 0]}}
    done = cli("run", "--input", "data=photos/*.png", "--batch-size", "2", "-o", "out.npz", "--json")
    assert json.loads(done.out)["samples"] == ["0.png", "1.png", "2.png"]
    assert np.load("out.npz")["colour_output"][:, 0].tolist() == [0, 1, 2]


def test_a_folder_without_a_readable_photo_is_an_error(cli, colours):
    assert cli("run", "--input", "data=photos").status == 2
    Path("photos/a.png").write_bytes(b"")
    assert cli("run", "--input", "data=photos", "-o", "out.csv").status == 2
    assert not Path("out.csv").exists()


def test_a_graph_for_one_batch_size_gets_a_filled_last_batch(cli):
    s = Sketch()
    s.add("Reshape", s.var("data"), shape=(2, 3), name="same")
    saved(s)
    np.save("x.npy", np.arange(9, dtype="float32").reshape(3, 3))
    assert cli("run", "--input", "data=x.npy", "--batch-size", "2", "-o", "out.npz").status == 0
    assert np.load("out.npz")["same_output"].ravel().tolist() == list(range(9))


def test_samples_are_not_mixed_where_an_output_has_no_row_for_each(cli):
    s = Sketch()
    s.add("sum", s.var("data"), axis=0, name="total")
    saved(s)
    Path("rows.csv").write_text("1,2\n3,4\n")
    cli("run", "--input", "data=rows.csv", "-o", "out.csv")
    assert rows()[1:] == [["0", "1.0", "2.0"], ["1", "3.0", "4.0"]]
    assert cli("run", "--input", "data=rows.csv", "--batch-size", "2").status == 2


def test_memory_does_not_grow_with_the_number_of_photos(cli, colours):
    def peak(pattern):
        tracemalloc.start()
        try:
            assert cli("run", "--input", f"data=photos/{pattern}", "--batch-size", "4", "-o", "out.csv").status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for number in range(80):
        photo(f"photos/{number:02}.png", (number, 0, 0), (96, 96))
    peak("0*")  # loads the modules
    assert peak("*") < 1.5 * peak("0*")
