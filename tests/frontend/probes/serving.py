"""MXNet 1.9.1: update operators, augmenters and the iterator over pictures."""

import random

import mxnet as mx
import numpy as np
from mxnet import gluon, nd
from probe import main, png, values

SCALED = {"rescale_grad": 0.8, "clip_gradient": 0.5}
# By operator, the number of its states and its attributes.
UPDATES = {
    "sgd_update": (0, {"wd": 0.1, **SCALED}),
    "sgd_mom_update": (1, {"wd": 0.1, "momentum": 0.7, **SCALED}),
    "nag_mom_update": (1, {"wd": 0.1, "momentum": 0.7, **SCALED}),
    "signsgd_update": (0, {"wd": 0.1, **SCALED}),
    "signum_update": (1, {"wd": 0.1, "momentum": 0.7, "wd_lh": 0.2, **SCALED}),
    "adam_update": (2, {"wd": 0.3, **SCALED}),
    "rmsprop_update": (1, {"wd": 0.3, "clip_weights": 0.6, **SCALED}),
    "rmspropalex_update": (3, {"wd": 0.3, **SCALED}),
    "ftrl_update": (2, {"wd": 0.1, **SCALED}),
    "ftml_update": (3, {"wd": 0.3, "t": 2, "clip_grad": 0.5}),
}


def arrays(states, dtype="float32"):
    """A weight, its gradient, and states small enough that each variance stays positive."""
    sizes = [nd.array(values(2, 3, seed=2 + index, low=0.5) / 2**index) for index in range(states)]
    return [nd.array(values(2, 3), dtype=dtype), nd.array(values(2, 3, seed=1), dtype=dtype), *sizes]


def case_updates():
    found = {}
    for name, (states, settings) in UPDATES.items():
        given = arrays(states)
        getattr(nd, name)(*given, lr=0.1, out=given[0], **settings)
        found[name] = given
    return found


def case_updates_in_mixed_precision():
    found = {}
    for name in ("sgd_update", "sgd_mom_update", "nag_mom_update"):
        states, settings = UPDATES[name]
        given = arrays(states + 1, "float16")
        found[name] = [getattr(nd, f"mp_{name}")(*given, lr=0.1, **settings), *given]
    half = nd.full((2,), 5, dtype="float16")
    for name in ("sgd", "nag", "signum"):
        optimizer = mx.optimizer.create(name, momentum=0.9, multi_precision=True)
        found[name] = optimizer.create_state_multi_precision(0, half)
    return found


def case_other_updates():
    adamw, skipped, first, second, lamb = (arrays(2) for _ in range(5))
    nd.contrib.adamw_update(*adamw, 0.8, 0.1, 0.5, wd=0.2, clip_gradient=0.5, out=adamw[0])
    nd.contrib.adamw_update(*skipped, nd.array([np.inf]), 0.1, 0.5, out=skipped[0])
    lists = list(zip(first, second))  # noqa: B905 - this file also runs on Python 3.9
    nd.contrib.multi_adamw_update(*lists, 0.8, [0.1, 0.2], [0.3, 0], [1, 0.5], out=lists[0])
    direction = nd.lamb_update_phase1(*lamb, t=2, wd=0.1, **SCALED)
    stepped = nd.lamb_update_phase2(lamb[0], direction, lamb[0].norm(), direction.norm(), lr=0.1, upper_bound=0.5)
    pair = arrays(1) + arrays(1)
    rates = nd.array([0.1, 0.2])
    nd.preloaded_multi_sgd_mom_update(*pair, rates, rates * 2, momentum=0.5, num_weights=2, out=pair[::3])
    sparse = arrays(1)
    rows = nd.sparse.row_sparse_array((values(1, 3), [1]), shape=(2, 3))
    nd.sparse.adagrad_update(sparse[0], rows, sparse[2], lr=0.1, out=sparse[0], **SCALED)
    grouped = [*arrays(0), nd.ones((2, 1))]
    nd.contrib.group_adagrad_update(grouped[0], rows, grouped[2], lr=0.1, out=grouped[0])
    lars = nd.multi_lars(rates, nd.array([4, 0]), nd.array([9, 1]), rates, eta=0.5, eps=0.01, rescale_grad=0.8)
    return {
        "adamw": [[each[0], *each[2:]] for each in (adamw, skipped, first, second)],  # MXNet also scales the gradient
        "lamb": [direction, stepped, lamb],
        "preloaded": pair,
        "adagrad": [sparse, grouped],
        "lars": lars,
    }


def picture(seed=0):
    return (values(12, 16, 3, seed=seed, low=0) * 255).astype("uint8")


def case_augmenters():
    jitter = dict.fromkeys(("brightness", "contrast", "saturation", "hue", "pca_noise"), 0.3)
    steps = mx.image.CreateAugmenter((3, 6, 8), 0, True, False, True, True, True, rand_gray=0.5, **jitter)
    found = {"dumps": steps[0].dumps()}
    for seed in range(4):
        random.seed(seed)
        np.random.seed(seed)
        found[seed] = mx.image.SequentialAug(steps)(nd.array(picture(), dtype="uint8"))
        found[f"box {seed}"] = mx.image.random_size_crop(nd.array(picture()), (4, 4), 0.3, (0.5, 2))[1]
    small = nd.array(picture()[:2, :3])
    found["borders"] = [mx.image.copyMakeBorder(small, 1, 0, 2, 1, type=kind).asnumpy().ravel() for kind in range(5)]
    found["filled"] = mx.image.copyMakeBorder(small, 1, 0, 0, 0, values=(1, 2, 3)).asnumpy()[0]
    return found


def case_image_iter():
    for index in range(5):
        with open(f"{index}.png", "wb") as file:
            file.write(png(picture(index)))
    found = {}
    for handle in ("pad", "discard", "roll_over"):
        listed = [[index, f"{index}.png"] for index in range(5)]
        batches = mx.image.ImageIter(3, (3, 6, 8), imglist=listed, path_root=".", last_batch_handle=handle)
        found[handle] = []
        for _ in range(3):
            found[handle].append([[batch.label[0], batch.pad, batch.data[0].sum()] for batch in batches])
            batches.reset()
    return found


def case_sdml_loss():
    return {"loss": gluon.loss.SDMLLoss()(nd.array(values(3, 2)), nd.array(values(3, 2, seed=1)))}


if __name__ == "__main__":
    main(globals())
