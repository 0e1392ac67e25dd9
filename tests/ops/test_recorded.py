"""Every operator against what real MXNet gave. After changing an example, run `scripts/record_from_mxnet.py NAME`."""

from collections import defaultdict

import pytest

from mxdc.ops.base.attributes import REQUIRED
from mxdc.ops.base.registry import all_ops, find
from support.differential import run_in_mxdc
from support.examples import all_examples
from support.recordings import (
    DEFAULTS,
    checksum,
    departures,
    leaving_out,
    read_lines,
    read_recordings,
    recordable_examples,
)

EXAMPLES = recordable_examples()
RECORDINGS = read_recordings()

# Why an operator that we run has no recorded values.
NOT_RECORDED = {
    "no kernel for a CPU": "_contrib_count_sketch _contrib_fft _contrib_ifft _onehot_encode fill_element_0index",
    "it is in a plugin, which no wheel has": "WarpCTC",
    "MXNet crashes on it": "Custom:empty_like_fallback _contrib_quantize_asym",
    "MXNet cannot load it from a file": "_CachedOp _fused_layer",
    "a call makes one random choice, so only the shape and dtype are recorded": """
        _image_random_color_jitter _image_random_crop _image_random_flip_left_right _image_random_flip_top_bottom
        _image_random_lighting _image_random_resized_crop _shuffle
    """,
}

# Defaults that we spell otherwise than MXNet, to the same effect: (operator, attribute) and our value.
SPELLED_OTHERWISE = {
    ("_eye", "M"): None,  # as many columns as rows
    ("_image_normalize", "mean"): (0,),  # one number serves all channels
    ("_image_normalize", "std"): (1,),
    ("_npi_pad", "constant_values"): None,  # its older name `constant_value` then counts, which is 0
    ("_linspace", "value_type"): 2,  # the kind of the bounds in MXNet 2, which always writes it
    **{(name, "shape"): None for name in ("_zeros", "_ones", "_npi_zeros", "_npi_ones", "_npi_identity")},  # unknown
}


def by_operator():
    found = defaultdict(list)
    for recording in RECORDINGS:
        if recording.key in EXAMPLES and recording.results:
            found[EXAMPLES[recording.key].op().name].append(recording)
    return found


BY_OPERATOR = by_operator()


@pytest.mark.parametrize("name", BY_OPERATOR)
def test_results_are_mxnets(name):
    for recording in BY_OPERATOR[name]:
        example = leaving_out(EXAMPLES[recording.key], recording.without)
        assert checksum(example) == pytest.approx(recording.inputs, 1e-4), f"record {example.op_name} again"
        assert departures(run_in_mxdc(example), recording.results) == {}, example.label


def test_the_recordings_are_of_todays_examples():
    assert {recording.key for recording in RECORDINGS} ^ EXAMPLES.keys() == set(), "record these again"


def pins_values(recording):
    return any("values" in result or "shares" in result for result in recording.results.values())


def test_every_operator_is_recorded_or_has_a_reason():
    runnable = {example.op().name for example in all_examples() if not example.op().refusal}
    refused = {example.op().name for example in all_examples()} - runnable
    recorded = {name for name, recordings in BY_OPERATOR.items() if any(map(pins_values, recordings))}
    missing = {op.name for op in all_ops() if not op.internal} - refused - recorded
    assert sorted(missing) == sorted(" ".join(NOT_RECORDED.values()).split())


def is_the_default(attribute, text):
    if text == "None":  # MXNet then stops at the missing value, where we require it
        return attribute.default in (None, (), REQUIRED)
    if attribute.name == "dtype" and attribute.default is None:  # the recorded results show which dtype that gives
        return True
    declared = attribute.parse(text)
    if isinstance(declared, str):
        return attribute.default == declared
    return attribute.default == pytest.approx(declared, rel=1e-6, abs=0)


def test_defaults_are_the_ones_that_mxnet_declares():
    wrong = []
    for name, releases, defaults in read_lines(DEFAULTS):
        for key, attribute in find(name).attributes().items():
            if (name, key) in SPELLED_OTHERWISE:
                assert attribute.default == SPELLED_OTHERWISE[name, key], (name, key)
            elif key in defaults and not is_the_default(attribute, defaults[key]):
                wrong.append(f"{name}: {key} is {attribute.default!r}, but {defaults[key]} in MXNet {releases}")
    assert wrong == []
