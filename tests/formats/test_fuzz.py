"""Seeded mutations of good files. The only outcomes allowed are success and a diagnostic.

MXDC_FUZZ_ROUNDS=20000 makes it a long run.
"""

import contextlib
import copy
import io
import json
import os
import random
import tarfile
import zipfile
from pathlib import Path

import pytest

import mxdc
from mxdc.formats.symbol_reader import graph_from_json
from mxdc.formats.symbol_writer import graph_text
from mxdc.formats.values import by_name, read_arrays
from mxdc.ops.base.registry import all_ops
from support.graphs import Sketch
from support.networks import convnet, convnet_weights

ROUNDS = int(os.environ.get("MXDC_FUZZ_ROUNDS", "400"))
DATA = Path(__file__).with_name("data")
JUNK = [
    None,
    True,
    -1,
    0,
    1,
    2,
    10**30,
    1.5,
    "",
    "null",
    "\x1b[2J",
    "\ud800",
    [],
    [[]],
    [0],
    [0, 0],
    [[1, 1, 0]],
    {},
    {"a": {}},
]
TEXTS = [
    "", "None", "0", "1", "2", "3", "-1", "-7", "0.5", "1e400", "nan", "True", "float16", "9" * 30, "2147483647",
    "()", "(0,)", "(1,)", "(-1,)", "(2, 2)", "(0, 0)", "(-3, -4)", "(1, 1, 1)", "(None, 1)", "((1, 2), (3,))",
    "(1,", "2,2", "²", "__import__",
]  # fmt: skip


@pytest.fixture(autouse=True)
def quiet():
    with mxdc.listening(lambda diagnostic: None):
        yield


def flipped(data, choose):
    data = bytearray(data)
    for _ in range(choose.randint(1, 4)):
        at = choose.randrange(len(data))
        data[at : at + choose.choice([1, 1, 1, 4, 8])] = choose.choice(
            [b"", b"\0", b"\xff", b"\xff" * 4, b"\x7f", choose.randbytes(1)]
        )
    return bytes(data[: choose.randrange(len(data))] if choose.random() < 0.1 else data)


def exercise(model):
    assert str(mxdc.infer(model))
    assert str(mxdc.plan(model, static_alloc=True))
    assert json.loads(graph_text(model.graph))


def with_loop():
    body, s = Sketch(), Sketch()
    step = body.add("elemwise_add", body.var("row"), body.var("state"))
    locations = {"in_data_locs": [0], "in_state_locs": [1], "remain_locs": []}
    s.add(
        "_foreach",
        s.var("rows", (3, 2)),
        s.var("start"),
        subgraphs=[body.document(step, step)],
        num_args=3,
        num_outputs=2,
        num_out_data=1,
        **locations,
    )
    return s


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_json_structure():
    sized = convnet()
    sized.nodes[0]["attrs"] = {"__shape__": "(1, 3, 8, 8)"}
    originals, accepted = [sized.document(), with_loop().document()], 0
    for seed in range(ROUNDS):
        choose = random.Random(seed)
        document = copy.deepcopy(choose.choice(originals))
        for _ in range(choose.randint(1, 2)):
            holder, key = choose.choice(list(places(document)))
            if choose.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(choose.choice(JUNK + TEXTS))
        with contextlib.suppress(mxdc.MxdcError):
            exercise(mxdc.Model(graph_from_json(document, "fuzzed.json")))
            accepted += 1
    assert 0 < accepted < ROUNDS


def test_attribute_strings_of_every_operator():
    operators, accepted = [cls for cls in all_ops() if not cls.internal and cls.__module__.startswith("mxdc.")], 0
    for seed in range(ROUNDS * 8):
        choose = random.Random(seed)
        cls, s = operators[seed % len(operators)], Sketch(np_shape=choose.random() < 0.5)
        attrs = {}
        for key, attribute in cls.attributes().items():
            valid = []
            for text in TEXTS + attribute.expects.removeprefix("one of ").split(", "):
                with contextlib.suppress(ValueError, OverflowError):
                    attribute.parse(text)
                    valid.append(text)
            if type(attribute.default) is object or choose.random() < 0.4:
                attrs[key] = choose.choice(valid if choose.random() < 0.95 else TEXTS)
        shape = tuple(choose.choice([1, 2, 3, 4, 0]) for _ in range(choose.randint(0, 4)))
        count = len(cls.inputs) if choose.random() < 0.5 else choose.randint(0, 5)
        inputs = [s.var(f"x{index}", shape if not index or choose.random() < 0.5 else None) for index in range(count)]
        s.add(cls.name, *inputs)
        s.nodes[-1]["attrs"] = attrs
        with contextlib.suppress(mxdc.MxdcError):
            exercise(s.model())
            accepted += 1
    assert 0 < accepted < ROUNDS * 8


def test_weight_files():
    originals, refused = [path.read_bytes() for path in sorted(DATA.iterdir())], 0
    for seed in range(ROUNDS * 4):
        choose = random.Random(seed)
        try:
            for stored in by_name(read_arrays(flipped(choose.choice(originals), choose), "fuzzed")).values():
                assert stored.load().shape == stored.spec.shape
        except mxdc.MxdcError:
            refused += 1
    assert 0 < refused < ROUNDS * 4


def test_archives_and_text(tmp_path):
    files = mxdc.save(convnet().model(weights=convnet_weights()), tmp_path / "net-symbol.json")
    originals, refused = [Path(files[0]).read_bytes()], 0
    for mode in ("w", "w:gz", "w:xz", "w:bz2", zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        packed = io.BytesIO()
        with (
            tarfile.open(fileobj=packed, mode=mode)
            if isinstance(mode, str)
            else zipfile.ZipFile(packed, "w", mode) as archive
        ):
            for file in files:
                (archive.add if isinstance(mode, str) else archive.write)(file, Path(file).name)
        originals.append(packed.getvalue())
    for seed in range(ROUNDS):
        choose = random.Random(seed)
        (tmp_path / "fuzzed").unlink(missing_ok=True)
        (tmp_path / "fuzzed").write_bytes(flipped(choose.choice(originals), choose))
        try:
            mxdc.infer(mxdc.load(tmp_path / "fuzzed"))
        except mxdc.MxdcError:
            refused += 1
    assert 0 < refused < ROUNDS
