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
        b"Sales,,\n1,2,3\n4,5,6.5\n",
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
        ("day,a,b,c\nMon,,,\nTue,1,2,3\n", 2),
        ("a,b,c\nNA,NA,NA\n1,2,3\n", 2),
        ("a,b,c\nx,y,z\n1,2,3\n", 2),
        ("Title\na,b,c\n1,,\n-,-,-\n1,2,3\n", 3),
        ("#N/A,#N/A,#N/A\n1,2,3\n", 1),
        ("Mon,,,\nTue,1,2,3\n", 1),
        pytest.param("1,2,3\n" * 100_000 + "1,2,x\n", 100_001, id="in a later block"),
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


def test_an_output_without_a_row_for_each_sample_needs_a_batch_size_of_one(cli):
    s = Sketch()
    s.add("sum", s.var("data"), axis=0, name="total")
    saved(s)
    Path("rows.csv").write_text("1,2\n3,4\n")  # square, so that the sums could pass for rows
    for options in ([], ["--batch-size", "2"]):
        done = cli("run", "--input", "data=rows.csv", *options)
        assert done.status == 2 and "--batch-size 1" in done.err
    assert "`total`" in cli("run", "--input", "data=rows.csv", "-o", "out.csv", "--batch-size", "1").err
    assert rows()[1:] == [["0", "1.0", "2.0"], ["1", "3.0", "4.0"]]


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


def test_an_empty_row_among_the_samples_is_named(cli, weighing):
    Path("rows.csv").write_text("a,b,c\n1,2,3\n,,\n\n1,2,3\n,,\n")
    assert "nothing in line 3, so" in cli("run", "--input", "data=rows.csv").err


def test_names_that_are_not_unicode_get_a_warning(cli, weighing):
    Path("rows.csv").write_bytes("id,a,b,c\ncaf\u00e9,1,2,3\n".encode("cp1252"))
    assert "warning[not-unicode]" in cli("run", "--input", "data=rows.csv").err


@pytest.mark.parametrize("column", ["id", "2"])
@pytest.mark.parametrize("last", ["3", '"3"'])
def test_a_column_of_numbers_can_name_the_samples(cli, weighing, column, last):
    Path("rows.csv").write_text(f"a,id,b,c\n1,007,2,{last}\n")
    cli("run", "--input", "data=rows.csv", "--name-column", column, "-o", "out.csv")
    assert rows()[1] == ["007", "321.0"]


@pytest.mark.parametrize(
    ("number", "dtype"), [(300, "uint8"), (-1, "uint8"), (1.5, "int32"), (np.nan, "int64"), (70000, "float16")]
)
def test_a_value_that_does_not_fit_the_dtype_is_refused(cli, number, dtype):
    s = Sketch()
    s.add("_copy", s.var("data"))
    saved(s)
    Path("rows.csv").write_text(f"1,2\n3,{number}\n")
    Path("rows.libsvm").write_text(f"0 0:1 1:{number}\n")
    np.save("rows.npy", np.array([[number]]))
    for file, place in [("rows.csv", "line 2, column 2"), ("rows.libsvm", "rows.libsvm"), ("rows.npy", "`data`")]:
        done = cli("run", "--input", f"data={file}", "--dtype", f"data={dtype}")
        assert done.status == 2 and place in done.err and f"does not fit the dtype {dtype}" in done.err
    runner = mxdc.Runner(mxdc.load("graph.json").given({"data": np.zeros(1, dtype)}))
    with pytest.raises(mxdc.MxdcError, match="does not fit"):
        runner.run({"data": [number]})


def test_libsvm_rows_get_a_row_each(cli, weighing):
    Path("rows.libsvm").write_text("1 0:1 2:2\n0\n0 1:4\n")
    cli("run", "--input", "data=rows.libsvm", "--batch-size", "2", "-o", "out.csv")
    assert rows()[1:] == [["0", "201.0"], ["1", "0.0"], ["2", "40.0"]]


@pytest.mark.parametrize("order", "CF")
def test_a_long_array_is_read_block_by_block(cli, order):
    s = Sketch()
    s.add("slice", s.var("data"), begin=(None, 1, 0), end=(None, 2, 2), name="corner")
    saved(s)
    values = np.arange(1 << 23, dtype=">f4").reshape(-1, 4, 256)
    np.save("x.npy", np.asarray(values, order=order))
    tracemalloc.start()
    try:
        assert cli("run", "--input", "data=x.npy", "--batch-size", "100", "-o", "out.npz").status == 0
        assert tracemalloc.get_traced_memory()[1] < 0.75 * values.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.load("out.npz")["corner_output"], values[:, 1:2, :2])


def test_results_replace_a_file_that_the_run_reads_only_by_force(cli, weighing):
    Path("rows.csv").write_text("1,2,3\n")
    np.savez("values.npz", data=np.ones((1, 3)))
    for options in (["--input", "data=rows.csv", "-o", "rows.csv"], ["--inputs", "values.npz", "-o", "values.npz"]):
        assert cli("run", *options).status == 2
        assert cli("run", *options, "--force").status == 0


def test_arrays_can_go_to_the_null_device(cli, weighing):
    assert cli("run", "--shape", "data=1,3", "-o", "/dev/null").status == 0
