"""MXNet 1.9.1: going on from saved optimizer states, a module's own weights, and iterators over files."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd, sym
from probe import main, raised, values


def trainer_of(name, **settings):
    weight = gluon.Parameter("w", shape=(3,))
    weight.initialize()
    weight.set_data(nd.array(values(3)))
    return gluon.Trainer([weight], name, settings), weight


def train(trainer, weight, steps, batch_size=1):
    for _ in range(steps):
        with autograd.record():
            loss = (weight.data() ** 2).sum()
        loss.backward()
        trainer.step(batch_size)
    return weight.data().copy()


def case_a_trainer_scales_by_rescale_grad_and_the_batch_size():
    return {"weight": train(*trainer_of("sgd", learning_rate=0.1, rescale_grad=3.0), steps=2, batch_size=4)}


def case_a_trainer_resumes():
    def halving():
        return {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5), "momentum": 0.9}

    found = {}
    for name, settings in {"sgd": halving, "nadam": dict, "adam": dict, "rmsprop": dict}.items():
        first, weight = trainer_of(name, learning_rate=0.1, **settings())
        train(first, weight, 3)
        if name == "adam":
            first.set_learning_rate(0.02)
        first.save_states("saved.states")
        second, weight = trainer_of(name, learning_rate=0.7, **settings())
        second.load_states("saved.states")
        weight.lr_mult = 2.0
        found[name] = [second.learning_rate, train(second, weight, 3)]
    nd.save("weights.params", {"w": nd.ones(3)})
    return found | {"refuses weights": raised(second.load_states, "weights.params") is not None}


def module_of(**settings):
    output = sym.LinearRegressionOutput(sym.FullyConnected(sym.var("data"), num_hidden=1, name="fc"), name="softmax")
    module = mx.mod.Module(output)
    module.bind([("data", (2, 3))], [("softmax_label", (2, 1))])
    module.init_params(mx.init.Constant(0.5))
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.1, **settings})
    return module


def step(module, steps):
    for seed in range(steps):
        module.forward_backward(mx.io.DataBatch([nd.array(values(2, 3, seed=seed))], [nd.ones((2, 1))]))
        module.update()
    return module.get_params()[0]["fc_weight"].copy()


def case_a_module_resumes_without_its_update_counts():
    first = module_of()
    step(first, 3)
    first.save_optimizer_states("saved.states")
    found = {}
    for begin in (0, 3):
        second = module_of(begin_num_update=begin)
        second.load_optimizer_states("saved.states")
        found[begin] = step(second, 2)
    return found


def case_edits_to_a_modules_weights_are_saved():
    module = module_of()
    step(module, 1)
    module.get_params()[0]["fc_weight"][0, :2] = 0
    module.save_checkpoint("pruned", 0)
    return {"saved": nd.load("pruned-0000.params")["arg:fc_weight"], "trained on": step(module, 1)}


def case_a_symbol_block_ignores_init_attributes():
    x = sym.var("x")
    weight = sym.var("fc_weight", init=mx.init.Constant(7))
    block = gluon.SymbolBlock(sym.FullyConnected(x, weight, num_hidden=1, no_bias=True), x)
    block.initialize(mx.init.One())
    return {"output": block(nd.ones((1, 2)))}


def case_csv_batches():
    np.savetxt("rows.csv", np.arange(14).reshape(7, 2), delimiter=",")
    np.savetxt("labels.csv", np.arange(7), delimiter=",")
    found = {}
    for choice in (True, False):
        batches = mx.io.CSVIter(
            data_csv="rows.csv", data_shape=(2,), label_csv="labels.csv", batch_size=3, round_batch=choice
        )
        found[choice] = []
        for _ in range(3):
            found[choice].append([[b.pad, b.data[0][: 3 - b.pad].copy(), b.label[0].shape] for b in batches])
            batches.reset()
    return found | {"wide": raised(lambda: list(mx.io.CSVIter(data_csv="rows.csv", data_shape=(1,), batch_size=2)))}


def case_borders():
    black = nd.zeros((1, 1, 3), dtype="uint8")
    return {value: mx.image.copyMakeBorder(black, 1, 0, 0, 0, value=value)[0] for value in (114, 300, 1.6)}


def case_compose():
    transforms = gluon.data.vision.transforms
    steps = transforms.Compose([transforms.CenterCrop(2), transforms.ToTensor(), transforms.Normalize(0.5, 2)])
    steps.add(transforms.Cast("float64"))
    return {"length": len(steps), "result": steps(nd.full((4, 4, 3), 51, dtype="uint8"))}


if __name__ == "__main__":
    main(globals())
