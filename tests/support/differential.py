"""Running examples in mxdc and in real MXNet, many to one MXNet process."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mxdc
from mxdc.arrays import to_dense
from mxdc.formats.symbol_writer import graph_bytes
from support.graphs import Sketch, output
from support.oracle import run_in_mxnet


class Trial(NamedTuple):
    """Results are named output0... for outputs, and x0... for the inputs' gradients."""

    example: object
    ours: dict
    theirs: dict  # what MXNet got to before any error or crash
    failure: str


def run_in_mxdc(example, path=None):
    """Our results. With a path, it also writes the case there for MXNet."""
    op, values = example.op(), {f"x{index}": value for index, value in enumerate(example.values())}
    sketch = Sketch(*example.dialect)
    subgraphs = [json.loads(graph_bytes(graph)) for graph in example.subgraphs]
    node = sketch.add(example.op_name, *map(sketch.var, values), name="op", subgraphs=subgraphs, **example.attrs)
    heads = [output(node, index) for index in range(op.visible_outputs)]
    model = sketch.model(*heads).given(values)
    results, wanted, rng = {}, [], np.random.RandomState(0)
    if not op.refusal:
        results = {f"output{index}": y for index, y in enumerate(mxdc.run(model, train=example.training).values())}
        if op.has_gradient and op.gradient_kind != "zero":
            flows = zip(values.items(), op.differentiable_inputs(), strict=True)
            wanted = [name for (name, value), flag in flows if flag and value.dtype.kind == "f"]
    head_grads = {
        f"head{index}": np.asarray(rng.normal(size=y.shape)).astype(y.dtype) for index, y in enumerate(results.values())
    }
    if wanted:
        reqs = {name: "write" if name in wanted else "null" for name in values}
        plan = mxdc.plan(model, train=example.training, grad_req=reqs)
        grads = mxdc.backward(plan, head_grads=list(head_grads.values()))
        results |= {name: grads[name] for name in wanted}
    if path is not None:
        settings = {
            "graph": sketch.document(*heads),
            "numpy": example.dialect.np_shape,
            "training": example.training,
            "wanted": wanted,
            "stypes": dict(zip(values, example.stypes, strict=False)),
        }
        np.savez(path, settings=json.dumps(settings), **_dense(values), **head_grads)
    return _canonical(example, _dense(results))


def _dense(arrays):
    return {name: to_dense(array) for name, array in arrays.items()}


def _canonical(example, results):
    """The order of eigenvalues and the sign of each eigenvector are up to the build of LAPACK."""
    if example.op_name not in ("_npi_eig", "_npi_eigvals"):
        return results
    order = np.argsort(results["output0"], axis=-1)
    results["output0"] = np.take_along_axis(results["output0"], order, -1)
    if "output1" in results:
        vectors = np.take_along_axis(results["output1"], order[..., None, :], -1)
        results["output1"] = vectors * np.sign(vectors.sum(-2, keepdims=True))
    return results


def run_in_release(examples, folder, release):
    folder.mkdir(parents=True)
    ours = [run_in_mxdc(example, folder / f"{index}.npz") for index, example in enumerate(examples)]
    if examples:
        run_in_mxnet(Path(__file__).with_name("mxnet_worker.py"), folder, str(len(examples)), release=release)
    for index, example in enumerate(examples):
        answer, error = folder / f"{index}.out.npz", folder / f"{index}.error"
        theirs = _canonical(example, dict(np.load(answer))) if answer.exists() else {}
        yield Trial(example, ours[index], theirs, error.read_text() if error.exists() else "")


def run_trials(examples, folder):
    """Examples in the numpy dialect go to MXNet 2, and the others to MXNet 1."""
    return [
        trial
        for release, numpy in (("1.9.1", False), ("2.0.0b1", True))
        for trial in run_in_release(
            [each for each in examples if each.dialect.np_shape == numpy], folder / release, release
        )
    ]


def differences(trial, values=True):
    """By result, how MXNet's differs from ours."""
    found = {}
    for name, theirs in trial.theirs.items():
        ours = trial.ours.get(name)
        if ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            found[name] = f"{None if ours is None else (ours.shape, ours.dtype)} against {theirs.shape, theirs.dtype}"
        elif values and theirs.size:
            a, b = ours.astype(np.float64), theirs.astype(np.float64)
            scale = max(np.max(np.abs(b), initial=0, where=np.isfinite(b)), 0.1)
            if not np.allclose(a, b, 0, scale * (2e-3 if ours.dtype == np.float16 else 2e-4), equal_nan=True):
                found[name] = f"values differ by {np.max(np.abs(a - b)):.3g} of {scale:.3g}"
    return found
