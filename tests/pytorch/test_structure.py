"""Blocks, stages and loops in the written source. The flat form of the same model is the reference."""

import runpy

import numpy as np
import pytest

import mxdc
from support.porting import Net, resnet, unrolled

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


def both_forms(model, folder):
    files = []
    for flat in (False, True):
        path = folder / f"flat_{flat}.py"
        mxdc.export_torch(model, path, flat=flat)
        files.append(runpy.run_path(str(path)) | {"text": path.read_text()})
    return files


def assert_same(model, structured, flat):
    """Both forms give the same outputs, and the same gradient under each of MXNet's names."""
    shapes = {name: model.inner.bindings.shapes[name][0] for name in flat["INPUTS"]}
    inputs = [torch.randn(shapes[name], dtype=torch.float64) for name in flat["INPUTS"]]
    results = []
    for file in (structured, flat):
        module = file["load"]().double()
        outputs = module(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        sum(each.square().sum() for each in outputs).backward()
        tensors = module.state_dict(keep_vars=True)
        results.append((outputs, {name: (tensors[key], tensors[key].grad) for name, key in file["NAMES"].items()}))
    torch.testing.assert_close(*results)
    return inputs


def test_a_resnet_has_one_block_class_and_its_stages(tmp_path):
    model = resnet()
    structured, flat = both_forms(model, tmp_path)
    (data,) = assert_same(model, structured, flat)
    module = structured["load"]().double()
    assert structured["text"].count("(nn.Module):") == 2
    assert [len(module.stage1), len(module.stage2)] == [3, 2]
    assert "ResidualBlock(4, 8, stride=2, project=True)" in structured["text"]
    assert flat["NAMES"]["stage2_conv0_weight"] == "stage2_conv0.weight"
    assert structured["NAMES"]["stage2_conv0_weight"] == "stage2.0.conv1.weight"
    for form in (torch.jit.script(module), torch.export.export(module, (data,)).module()):
        torch.testing.assert_close(form(data), module(data))
    assert mxdc.export_torch(model, tmp_path / "verified.py", verify=True).verified


def test_the_module_is_usable_without_its_weights_file(tmp_path):
    mxdc.export_torch(resnet(), tmp_path / "model.py")
    (tmp_path / "model.safetensors").unlink()
    file = runpy.run_path(str(tmp_path / "model.py"))
    assert (file["NAMES"], len(file["Model"]().stage1)) == (None, 3)


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("result", ["all", "last", "every third"])
@pytest.mark.parametrize("layers", ["f", "ff", "bf"])
def test_unrolled_steps_become_loops(layers, result, sliced, tmp_path):
    model = unrolled(12, layers, result, sliced)
    structured, flat = both_forms(model, tmp_path)
    (data,) = assert_same(model, structured, flat)
    assert structured["text"].count("torch.tanh") == len(layers)
    module = structured["load"]().double()
    torch.testing.assert_close(torch.jit.script(module)(data), module(data))


def random_network(seed):
    """Rows of a few random units, with stray layers, taps, frozen weights and layers that are used again."""
    rng = np.random.default_rng(seed)
    net = Net()
    x = data = net.input("data", 2, 4)
    used = []

    def dense(x, name, **attrs):
        if used and rng.random() < 0.04 * (seed % 3) + (seed % 5 == 0):
            weight = used[0]
        else:
            used.append(weight := net.weight(f"{name}_weight", 4, 4, **attrs))
        return net.add("FullyConnected", x, weight, name=name, num_hidden=4, no_bias=True)

    recipes = [rng.integers(7, size=rng.integers(3, 7)) for _ in range(2)]
    heads = []
    for unit in range(10):
        start = x
        recipe = list(recipes[rng.random() < 0.2])
        if rng.random() < 0.3:
            recipe.insert(len(recipe) // 2 if seed % 2 else len(recipe), seed % 7)
        for place, kind in enumerate([0, *recipe]):
            name = f"stage{unit // 4}_unit{unit}_fc{place}" if seed % 4 else f"fc{unit}x{place}"
            if kind <= 1:
                x = dense(x, name, **({"__lr_mult__": 0} if rng.random() < 0.03 else {}))
            elif kind == 2:
                x = net.add("tanh", x)
            elif kind == 3:
                x = net.add("elemwise_add", x, dense(start, name) if rng.random() < 0.3 else start)
            elif kind == 4:
                x = net.add("elemwise_mul", net.add("sigmoid", x), data)
            elif kind == 5:
                x = net.add("_div_scalar", x, scalar=int(rng.integers(2, 4)))
            else:
                x = net.add("broadcast_add", x, net.weight(f"{name}_shift", 1, 4))
            if rng.random() < 0.02:
                heads.append(x)
    return net.model(*dict.fromkeys([*heads, x]))


@pytest.mark.parametrize("seed", range(20))
def test_structure_changes_no_result(seed, tmp_path):
    model = random_network(seed)
    assert_same(model, *both_forms(model, tmp_path))


@pytest.mark.parametrize("name", ["residual", "forward", "class", "_0", "FLOAT32", 'a"\nraise SystemExit("', "9", ""])
def test_any_name_will_do_inside_a_block(name, tmp_path):
    net = Net()
    x = net.input("data", 2, 4)
    for unit in range(8):
        y = x
        for layer in (name, "other"):
            weight = net.weight(f"{name}{unit}_{layer}_weight", 4, 4)
            y = net.add(
                "tanh",
                net.add("FullyConnected", y, weight, name=f"{name}{unit}_{layer}", num_hidden=4, no_bias=True),
                name=name,
            )
        x = net.add("elemwise_add", y, x, name=name) if unit % 3 else y
    structured, flat = both_forms(net.model(x), tmp_path)
    assert_same(net.model(x), structured, flat)
    assert structured["text"].count("(nn.Module):") == 2


def test_without_names_a_stride_begins_a_stage(tmp_path):
    module = both_forms(resnet(stages=("", "")), tmp_path)[0]["load"]()
    assert [len(module.stage1), len(module.stage2)] == [3, 2]
