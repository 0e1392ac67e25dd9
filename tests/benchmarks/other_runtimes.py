"""Holds the ONNX files of the public image networks against MXNet's outputs in OpenCV, and counts what onnxsim removes.

    python tests/benchmarks/other_runtimes.py FOLDER [CASE...]

It needs `pip install opencv-python-headless onnxsim`, best in an environment of its own.
"""

import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import cv2
import onnx
import onnxsim

import mxdc

SLACK = 3  # times a case's tolerance, as the conformance check gives onnxruntime


def is_a_float_image_network(case):
    takes_images = any(len(shape) == 4 for shape, _, _ in case.spec["inputs"].values())
    return takes_images and all(output["tolerance"] is not None for output in case.spec["outputs"])


def measure(casefile, case, path):
    """Whether OpenCV gives MXNet's outputs, the number of nodes, and how many of them onnxsim removes."""
    inputs = case.values("inputs")
    weights = case.values("params") if case.spec["params"] else case.folder / "model.params"
    result = mxdc.export(mxdc.load(case.folder / "graph.json", weights).given(inputs), path, opset=13)
    net = cv2.dnn.readNetFromONNX(path)
    for name in result.inputs:
        net.setInput(inputs[name], name)
    outputs = zip(net.forward(list(result.outputs)), case.spec["outputs"], strict=True)
    agrees = all(
        casefile.error(casefile.sample(output), case.arrays[f"out/{index}"]) <= SLACK * spec["tolerance"]
        for index, (output, spec) in enumerate(outputs)
    )
    nodes = sum(result.operators.values())
    simplified, _ = onnxsim.simplify(onnx.load(path))
    return agrees, nodes, nodes - len(simplified.graph.node)


def main(conformance, *names):
    sys.path.insert(0, conformance)
    casefile = import_module("casefile")
    warnings.simplefilter("ignore", mxdc.MxdcWarning)
    folders = sorted(file.parent for file in Path(conformance).glob("cases/wild/*/case.json"))
    cases = [casefile.Case(folder) for folder in folders if not names or folder.name in names]
    with tempfile.TemporaryDirectory() as scratch:
        for case in filter(is_a_float_image_network, cases):
            agrees, nodes, removed = measure(casefile, case, f"{scratch}/model.onnx")
            verdict = "agrees" if agrees else "DIFFERS"
            print(f"{case.folder.name:24}{verdict:8}{nodes:5} nodes, {removed / nodes:.1%} removed", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
