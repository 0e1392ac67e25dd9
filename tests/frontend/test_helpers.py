"""The parts of the stand-in that read files, print or draw at random, and so have no recording."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mxdc.mxnet.gluon.data import vision
from PIL import Image

from mxdc import mxnet as mx
from mxdc.mxnet import autograd, gluon, nd

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)


def test_mnist_is_read_from_its_files():
    for part in ("train", "t10k"):
        for name, content in (
            ("labels-idx1", bytes(8) + bytes([7, 1, 2])),
            ("images-idx3", bytes(16) + PIXELS.tobytes()),
        ):
            Path(f"{part}-{name}-ubyte").write_bytes(content)
            Path(f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    images, labels = next(
        iter(gluon.data.DataLoader(vision.MNIST(".").transform_first(vision.transforms.ToTensor()), 3))
    )
    np.testing.assert_allclose(images.asnumpy(), PIXELS[:, None] / 255, rtol=1e-6)
    assert labels.asnumpy().tolist() == [7, 1, 2]
    batch = next(mx.test_utils.get_mnist_iterator(3, (784,), path=".")[1])
    np.testing.assert_allclose(batch.data[0].asnumpy(), PIXELS.reshape(3, -1) / 255, rtol=1e-6)
    batch = next(mx.io.MNISTIter("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte", 3, shuffle=False))
    np.testing.assert_array_equal(batch.data[0].asnumpy(), PIXELS[:, None] / 256)


def test_cifar_rows_are_a_label_and_three_planes():
    Path("test_batch.bin").write_bytes(bytes([4]) + bytes([1] * 1024 + [2] * 1024 + [3] * 1024))
    ((picture, label),) = vision.CIFAR10(".", train=False)
    assert (picture.shape, picture[0, 0].asnumpy().tolist(), label) == ((32, 32, 3), [1, 2, 3], 4)


def test_a_folder_of_pictures_goes_through_the_random_transforms():
    Path("cats").mkdir()
    Image.fromarray(PIXELS.transpose(1, 2, 0)).save("cats/one.png")
    ((picture, label),) = vision.ImageFolderDataset(".")
    np.testing.assert_array_equal(picture.asnumpy(), PIXELS.transpose(1, 2, 0))
    steps = vision.transforms
    augment = steps.Compose(
        [steps.Resize(20), steps.RandomResizedCrop(8), steps.RandomFlipLeftRight(), steps.RandomBrightness(0.2),
         steps.RandomColorJitter(0.1, 0.1), steps.RandomLighting(0.1), steps.Cast()]
    )  # fmt: skip
    assert (augment(picture).shape, label) == ((8, 8, 3), 0)
    assert mx.image.resize_short(picture[:14], 7).shape == (7, 14, 3)


def test_summaries_count_the_parameters(capsys):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(4, "relu"), gluon.nn.BatchNorm())
    net.initialize()
    net.summary(nd.ones((2, 3)))
    assert "Total params: 32\nTrainable params: 24" in capsys.readouterr().out
    symbol = net(mx.sym.var("data"))
    mx.viz.print_summary(symbol, {"data": (2, 3)})
    assert "Total params: 32" in capsys.readouterr().out
    assert mx.viz.plot_network(symbol).source.count("->") == 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: nd.random.normal(shape=5),
        lambda: nd.random.shuffle(nd.arange(9)),
        lambda: mx.np.random.uniform(mx.np.zeros(5), 2),
        lambda: mx.np.random.beta(1, 2, size=5),
        lambda: mx.np.random.multinomial(100, [0.2] * 5),
        lambda: mx.npx.random.bernoulli(0.5, size=40),
    ],
)
def test_a_seed_repeats_the_numbers_and_a_second_draw_does_not(draw):
    mx.random.seed(3)
    first, second = draw().asnumpy(), draw().asnumpy()
    mx.random.seed(3)
    np.testing.assert_array_equal(draw().asnumpy(), first)
    assert (first != second).any()


def test_orthogonal_weights_are_orthogonal():
    weight = gluon.Parameter("weight", shape=(3, 2, 4), init=mx.init.Orthogonal(scale=1))
    weight.initialize()
    rows = weight.data().asnumpy().reshape(3, 8)
    np.testing.assert_allclose(rows @ rows.T, np.eye(3), atol=1e-5)


def test_zoneout_and_variational_dropout_act_only_in_training():
    base = gluon.rnn.GRUCell(16, input_size=2)
    base.initialize(mx.init.Normal(1))
    x = nd.ones((1, 3, 2))
    expected = base.unroll(3, x, merge_outputs=True)[0].asnumpy()
    for cell in (gluon.rnn.ZoneoutCell(base, 0.5, 0.5), gluon.rnn.VariationalDropoutCell(base, drop_outputs=0.5)):
        np.testing.assert_array_equal(cell.unroll(3, x, merge_outputs=True)[0].asnumpy(), expected)
        with autograd.train_mode():
            zeros = cell.unroll(3, x, merge_outputs=True)[0].asnumpy()[0] == 0
        assert 0 < zeros[0].sum() < 16
    assert (zeros == zeros[0]).all()


def test_a_new_modulated_convolution_is_an_ordinary_one():
    """Its offsets start at zero and its mask at one. MXNet has no CPU kernel to record."""
    layer, x = gluon.nn.ModulatedDeformableConvolution(2, 3, num_deformable_group=2), nd.random.randn(1, 4, 5, 5)
    layer.initialize()
    found = layer(x)
    expected = nd.Convolution(x, layer.deformable_conv_weight.data(), kernel=(3, 3), num_filter=2, no_bias=True)
    np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), atol=1e-6)


def test_interpolating_between_whole_numbers_gives_fractions():
    points = mx.np.array([0, 2], "int32")
    assert mx.np.interp(mx.np.array([1], "int32"), points, points // 2).item() == 0.5


@pytest.mark.parametrize("name", ["dot", "kron", "polyval"])
def test_a_number_in_a_product_is_not_spread_to_the_other_operands_shape(name):
    x = mx.np.array([1, 2, 3])
    assert getattr(mx.np, name)(x, 2).tolist() == getattr(np, name)(x.asnumpy(), 2).tolist()
    with pytest.raises(ValueError, match="matmul"):
        x @ 2


def test_checkpoints_are_saved_after_each_period():
    saved = []
    module = SimpleNamespace(save_checkpoint=lambda *args: saved.append(args))
    callbacks = (
        mx.callback.do_checkpoint("plain", 2),
        mx.rnn.do_rnn_checkpoint([], "rnn", 3),
        mx.callback.module_checkpoint(module, "module", 4),
    )
    for epoch in range(4):
        for callback in callbacks:
            callback(epoch, None, {"w": nd.ones(1)}, {})
    assert sorted(path.stem for path in Path().glob("*.params")) == ["plain-0002", "plain-0004", "rnn-0003"]
    assert saved == [("module", 4, False)]


def test_a_damaged_record_file_names_the_cause(tmp_path):
    mx.recordio.MXRecordIO("some.rec", "w").write(b"a whole record")
    (tmp_path / "short.rec").write_bytes((tmp_path / "some.rec").read_bytes()[:12])
    (tmp_path / "other.rec").write_text("<html></html>")
    for name, cause in (("short.rec", "cut short at byte 12"), ("other.rec", "not a RecordIO file")):
        with pytest.raises(mx.MXNetError, match=cause):
            mx.recordio.MXRecordIO(name, "r").read()


def test_a_packed_picture_keeps_its_pixels_and_their_order():
    blue_green_red = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    record = mx.recordio.pack_img((0, 1, 0, 0), blue_green_red, img_fmt=".png")
    assert (mx.recordio.unpack_img(record)[1] == blue_green_red).all()
    assert (mx.image.imdecode(mx.recordio.unpack(record)[1]).asnumpy() == blue_green_red[..., ::-1]).all()


def test_random_augmentations_keep_the_shape():
    record = mx.recordio.pack_img((0, 1, 0, 0), np.full((9, 7, 3), 100))
    mx.recordio.MXRecordIO("some.rec", "w").write(record)
    given = {"path_imgrec": "some.rec", "data_shape": (3, 4, 5), "batch_size": 2, "max_rotate_angle": 10, "random_h": 9}
    for more in ({"rand_crop": 1, "pad": 2, "brightness": 0.2}, {"random_resized_crop": 1, "pca_noise": 0.1}):
        batch = mx.io.PrefetchingIter(mx.io.ImageRecordIter(**given, **more)).next()
        assert (batch.data[0].shape, batch.pad) == ((2, 3, 4, 5), 1)


def test_a_function_that_numpy_computes_refuses_to_lose_a_gradient():
    x = mx.np.ones(3)
    x.attach_grad()
    assert mx.np.nanmedian(x).item() == 1
    with autograd.record(), pytest.raises(mx.MXNetError, match=r"`np\.nanmedian` has no operator"):
        mx.np.nanmedian(x)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("np", "float32"),
        ("np", "sqrt"),
        ("mod", "BucketingModule"),
        ("io", "ImageRecordIter"),
        ("model", "FeedForward"),
    ],
)
def test_a_name_that_is_found_on_demand_is_listed_too(module, name):
    holder = getattr(mx, module)
    assert name in dir(holder)
    assert name in {each for each in holder.__all__ if hasattr(holder, each)}
