"""Runs in real MXNet: the gradients of each case in a JSON file, one line of output for each, from a given case on."""

import json
import sys

import mxnet as mx


def gradients(case):
    symbol = mx.sym.load_json(json.dumps(case["graph"]))
    op = mx.nd.CachedOp(symbol, [("static_alloc", case["static_alloc"])])
    arrays = {name: mx.nd.array(case["values"][name]) for name in symbol.list_inputs()}
    wanted = [name for name in arrays if case["reqs"][name] != "null"]
    buffers = {name: mx.nd.array(case["initial_grads"][name]) for name in wanted}  # the caller's own, as in Gluon
    for name in wanted:
        mx.autograd.mark_variables([arrays[name]], [buffers[name]], case["reqs"][name])
    with mx.autograd.record():
        outputs = op(*arrays.values())
    outputs = outputs if isinstance(outputs, list) else [outputs]
    mx.autograd.backward(outputs, [mx.nd.array(grad) for grad in case["head_grads"]])
    return {name: buffers[name].asnumpy().tolist() for name in wanted}


with open(sys.argv[1]) as file:
    for case in json.load(file)[int(sys.argv[2]) :]:
        try:
            print(json.dumps(gradients(case)), flush=True)
        except mx.MXNetError as error:
            print(json.dumps(str(error).strip().splitlines()[-1][-200:]), flush=True)
