"""MXNet 1.9.1: symbolic RNN cells, record files, FeedForward, and what symbols and modules do unasked."""

import struct
import zlib

import mxnet as mx
import probe
from mxnet import gluon, nd, sym
from probe import main, raised, values


def array(*shape, seed=0):
    return nd.array(values(*shape, seed=seed))


def initialized(symbol, init=None, **shapes):
    module = mx.mod.Module(symbol, list(shapes), None)
    module.bind(list(shapes.items()))
    module.init_params(init or mx.init.Constant(0.5))
    return module


def case_initial_values_that_follow_from_a_variables_place():
    x = sym.var("x")
    cell = gluon.rnn.LSTMCell(2, i2h_bias_initializer=mx.init.LSTMBias(2.0), prefix="cell_")
    symbols = {
        "prelu": sym.LeakyReLU(x, act_type="prelu", name="act"),
        "named": sym.LeakyReLU(x, sym.var("slope"), act_type="prelu"),
        "bilinear": sym.UpSampling(x, scale=2, sample_type="bilinear", num_filter=2, name="up"),
        "gluon": cell.unroll(2, x, merge_outputs=True)[0],
    }
    return {name: initialized(each, x=(1, 2, 3, 3)).get_params()[0] for name, each in symbols.items()}


def case_inputs_are_counted():
    a, b = sym.var("a"), sym.var("b")
    given = {"a": array(1, 1, 4, 4), "b": array(1, 1, 2, 2)}
    return {
        "upsampling": sym.UpSampling(a, b, scale=1, sample_type="nearest").eval(**given),
        "crop": sym.Crop(a, b, offset=(1, 1)).eval(**given),
        "contrib": mx.contrib.symbol.MultiBoxPrior(b, sizes=[0.5]).eval(b=given["b"]),
    }


def case_executors():
    noisy = sym.Dropout(sym.var("x"), p=0.5, mode="always").simple_bind(mx.cpu(), x=(64,))
    output = noisy.forward(is_train=False, x=nd.ones(64))[0].asnumpy()
    noisy.backward(nd.ones(64), is_train=False)
    whole = (2 * sym.var("x")).simple_bind(mx.cpu(), x=(3, 2))
    whole.arg_dict["x"][:] = array(3, 2)
    return {
        "same_mask": bool((noisy.grad_dict["x"].asnumpy() == output).all()),
        "reshaped": whole.reshape(x=(2, 2)).forward(),
    }


def case_modules():
    module = mx.mod.Module(2 * sym.var("data"), label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (2, 1))], for_training=False)
    module.init_params()
    kept = []
    for seed in range(2):
        module.forward(mx.io.DataBatch([array(2, 1, seed=seed)]))
        kept += module.get_outputs()
    return {"kept": kept, "extra": raised(module.set_params, {"other": array(1)}, {}, allow_missing=True)}


def case_a_symbol_block_saves_without_its_prefix():
    def block(prefix):
        layer, x = gluon.nn.Dense(2, in_units=3, prefix=prefix), sym.var("x")
        net = gluon.nn.HybridSequential()
        net.add(gluon.SymbolBlock(layer(x), x, layer.collect_params()))
        return net

    first, second = block("first_"), block("second_")
    first.initialize(mx.init.One())
    first.save_parameters("block.params")
    second.load_parameters("block.params")
    return {"keys": sorted(nd.load("block.params")), "output": second(array(1, 3))}


def case_sparse_parts_in_any_order():
    def unordered():
        return nd.sparse.csr_matrix(([1, 2, 3, 4], [2, 0, 1, 0], [0, 2, 4]), shape=(2, 3))

    ordered = nd.sparse.csr_matrix(([5, 6], [0, 1], [0, 1, 2]), shape=(2, 3))
    return {
        "sum": nd.elemwise_add(unordered(), ordered).tostype("default"),
        "checked": [raised(unordered().check_format), raised(ordered.check_format)],
        "split": [part.tostype("default") for part in gluon.utils.split_data(ordered, 2)],
        "shape": raised(nd.sparse.row_sparse_array, (2, 3), shape=(3, 3)),
    }


def case_a_decorator_switches_only_its_function():
    return {"inside": mx.use_np_shape(lambda: nd.ones(()).shape)(), "outside": mx.is_np_shape()}


def case_metrics_keep_their_global_totals():
    found = {}
    for name, metric in {"f1": mx.metric.F1(average="micro"), "mcc": mx.metric.MCC(average="micro")}.items():
        for seed in range(3):
            metric.reset_local()
            metric.update([array(8, seed=seed) > 0], [array(8, 2, seed=seed + 3)])
        found[name] = [metric.get()[1], metric.get_global()[1], metric.num_inst]
    return found


def case_fused_cells():
    found = {}
    for mode, both in (("lstm", True), ("gru", False), ("rnn_tanh", True)):
        fused = mx.rnn.FusedRNNCell(3, 2, mode, both, get_next_state=True, forget_bias=2.0)
        outputs, states = fused.unroll(4, sym.var("x"), merge_outputs=True)
        module = initialized(sym.Group([outputs, *states]), x=(2, 4, 5))
        flat = module.get_params()[0][f"{mode}_parameters"].copy()
        weights = {f"{mode}_parameters": array(flat.size)}
        module.set_params(weights, {})
        module.forward(mx.io.DataBatch([array(2, 4, 5)]), is_train=False)

        mx.rnn.save_rnn_checkpoint(fused, "rnn", 1, outputs, weights, {})
        stack = fused.unfuse()
        stepped = stack.unroll(4, sym.var("x"), merge_outputs=True)[0]
        unfused = mx.rnn.load_rnn_checkpoint(stack, "rnn", 1)[1]
        found[mode] = {
            "initial": [flat.size, flat.sum(), (flat * nd.arange(flat.size)).sum()],
            "outputs": module.get_outputs(),
            "saved": zlib.crc32(" ".join(sorted(nd.load("rnn-0001.params"))).encode()),
            "unfused": stepped.eval(x=array(2, 4, 5), **unfused),
            "packed_again": fused.pack_weights(stack.unpack_weights(unfused)),
        }
    return found


def case_a_stack_of_fused_cells():
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.FusedRNNCell(3, prefix="first_"))
    stack.add(mx.rnn.DropoutCell(0.5))
    stack.add(mx.rnn.FusedRNNCell(2, mode="gru", prefix="second_"))
    module = initialized(stack.unroll(3, sym.var("x"), layout="TNC", merge_outputs=True)[0], x=(3, 2, 4))
    return {"output": module.predict(mx.io.NDArrayIter({"x": array(3, 2, 4)}, batch_size=3))}


def case_sentences():
    sentences, vocabulary = mx.rnn.encode_sentences(["ab", "ab", "bcd", "bcd", "abcde"], invalid_label=1)
    batches = mx.rnn.BucketSentenceIter(sentences, 2, [2, 4], invalid_label=0, layout="TN")
    found = {batch.bucket_key: [*batch.data, *batch.label, batch.provide_data[0].shape] for batch in batches}
    return {"vocabulary": vocabulary, "default": batches.provide_label[0].shape, **found}


def png(seed):
    """Six by four pixels."""
    return probe.png((127 * values(4, 6, 3, seed=seed) + 128).astype("uint8"))


def case_record_files():
    magic = struct.pack("<I", 0xCED7230A)
    records = [b"odd", magic + b"abcd" + magic + b"e", b"a" + magic, mx.recordio.pack((0, [1, 2], 3, 4), b"xy")]
    file = mx.recordio.MXIndexedRecordIO("some.idx", "some.rec", "w")
    for key, record in enumerate(records):
        file.write_idx(10 - key, record)
    file.close()
    with open("some.rec", "rb") as written, open("some.idx") as index:
        found = {"bytes": written.read().hex(), "index": index.read()}
    read = [each.hex() for each in gluon.data.RecordFileDataset("some.rec")]
    return {**found, "read": read, "unpacked": mx.recordio.unpack(records[3])[0]}


def case_pictures_from_records():
    file = mx.recordio.MXIndexedRecordIO("pictures.idx", "pictures.rec", "w")
    for index in range(3):
        file.write_idx(index, mx.recordio.pack((0, index, index, 0), png(index)))
    file.close()
    batches = mx.io.ImageRecordIter(
        path_imgrec="pictures.rec", data_shape=(3, 2, 4), batch_size=2, mirror=True, mean_r=9, std_b=2, scale=0.5
    )
    return {
        "described": [batches.provide_data[0].shape, batches.provide_label[0].shape],
        "batches": [[batch.data[0].copy(), batch.label[0].copy(), batch.pad] for batch in batches],
        "dataset": gluon.data.vision.ImageRecordDataset("pictures.rec")[1],
        "cropped": gluon.data.vision.transforms.CropResize(1, 2, 3, 2)(mx.image.imdecode(png(0))),
    }


def case_feed_forward():
    net = sym.LinearRegressionOutput(sym.FullyConnected(sym.var("data"), num_hidden=1, name="fc"), name="softmax")
    model = mx.model.FeedForward(net, num_epoch=2, initializer=mx.init.One(), learning_rate=0.1, momentum=0.9)
    model.fit(mx.io.NDArrayIter(values(4, 3), values(4, 1), 2), eval_metric="mse")
    model.save("old")
    loaded = mx.model.FeedForward.load("old", 2, numpy_batch_size=2)
    return {"weights": loaded.arg_params, "predicted": loaded.predict(values(3, 3, seed=1))}


main(globals())
