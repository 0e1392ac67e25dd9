"""Files of optimizer states. `probes/resuming.py` compares a resumed run with MXNet's."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from mxdc import mxnet as mx
from mxdc.frontend.engine.session import fresh_session


def trainer_of(optimizer, dtype="float32", size=2, **settings):
    weight = mx.gluon.Parameter("w", shape=(size,), dtype=dtype)
    weight.initialize(mx.init.One())
    return mx.gluon.Trainer([weight], optimizer, settings or None), weight


def train(trainer, weight, steps=1):
    for _ in range(steps):
        with mx.autograd.record():
            loss = (weight.data() * weight.data()).sum()
        loss.backward()
        trainer.step(1)
    return weight.data().asnumpy()


@pytest.mark.parametrize("api", [1, 2])
@pytest.mark.parametrize("name", sorted(set(mx.optimizer.Optimizer.opt_registry) - {"sgld"}))
def test_a_resumed_run_goes_on_as_if_it_had_not_stopped(name, api):
    with fresh_session(api):
        first, weight = trainer_of(name, "float16", learning_rate=0.05, multi_precision=True)
        train(first, weight, 2)
        first.save_states("saved.states")
        second, other = trainer_of("sgd", "float16")
        other.set_data(weight.data())
        second.load_states("saved.states")
        np.testing.assert_array_equal(train(second, other, 2), train(first, weight, 2))


def save_as_the_first_releases_did(*states):
    arrays = {f"0:{position}": mx.nd.array(state) for position, state in enumerate(states)}
    mx.nd.save("old.states", arrays | {"0:count": mx.nd.array([5], dtype="int64")})


def test_a_file_of_the_first_releases_opens(said):
    save_as_the_first_releases_did([3, 4], [0.5, -0.5])  # the float32 copy of the weight, and its momentum
    trainer, weight = trainer_of("sgd", "float16", learning_rate=0.25, momentum=0.5, multi_precision=True)
    trainer.load_states("old.states")
    assert trainer.optimizer.num_update == 5
    assert train(trainer, weight).tolist() == [3 + 0.25 - 0.5, 4 - 0.25 - 0.5]
    assert "learning rate" in said[0].message


def test_states_of_another_network_are_refused():
    first, weight = trainer_of("adam")
    train(first, weight)
    first.save_states("saved.states")
    save_as_the_first_releases_did([0, 0], [0, 0])
    second, weight = trainer_of("adam", size=1)  # a size that numpy would broadcast
    with pytest.raises(mx.MXNetError, match="another network"):
        second.load_states("old.states")
    second.load_states("saved.states")
    with pytest.raises(mx.MXNetError, match="has the shape"):
        train(second, weight)


def test_a_function_as_the_schedule_must_be_given_again():
    class Schedule:
        def __call__(self, count):
            return self.base_lr / (1 + count)

    trainer_of("sgd", learning_rate=0.5, lr_scheduler=Schedule())[0].save_states("saved.states")
    with pytest.raises(mx.MXNetError, match="saved with a `Schedule`"):
        trainer_of("sgd")[0].load_states("saved.states")
    trainer, _ = trainer_of("sgd", learning_rate=0.1, lr_scheduler=Schedule())
    trainer.load_states("saved.states")
    assert trainer.learning_rate == 0.5


def test_settings_have_the_names_of_both_versions():
    with fresh_session(2):
        optimizer = mx.optimizer.RMSProp(rho=0.8, momentum=0.7)
    optimizer.rho /= 2
    assert (optimizer.gamma1, optimizer.momentum) == (0.4, 0.7)


def test_mxnets_own_file_is_refused_with_the_reason():
    Path("pickled.states").write_bytes(pickle.dumps({0: None}))
    with pytest.raises(mx.MXNetError, match="never unpickles"):
        trainer_of("sgd")[0].load_states("pickled.states")
