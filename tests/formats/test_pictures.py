"""Decoding and resizing pictures, for the command and the stand-in."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mxdc
from mxdc import mxnet as mx
from support.graphs import Sketch
from support.oracle import run_in_mxnet

NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 4), dtype=np.uint8)
DEEP = np.linspace(0, 65535, 48).astype("uint16").reshape(6, 8)


def as_input(path, shape, **options):
    s = Sketch()
    s.add("_copy", s.var("data", shape))
    (value,) = mxdc.run(mxdc.with_input_files(s.model(), {"data": path}, mxdc.ImageOptions(**options))).values()
    return value[0].transpose(1, 2, 0)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_16_bits_keep_their_high_byte(tmp_path, suffix):
    path = tmp_path / f"scan.{suffix}"
    Image.fromarray(DEEP.astype("int32") if suffix == "pgm" else DEEP).save(path)
    np.testing.assert_array_equal(as_input(path, (1, 1, 6, 8))[..., 0], DEEP >> 8)
    np.testing.assert_array_equal(mx.image.imread(path).asnumpy()[..., 2], DEEP >> 8)


def test_a_photo_is_shrunk_by_sampling_as_in_the_stand_in(tmp_path):
    Image.fromarray(NOISE[..., :3]).save(tmp_path / "a.png")
    ours = as_input(tmp_path / "a.png", (1, 3, 12, 16))
    np.testing.assert_allclose(ours, NOISE.reshape(12, 4, 16, 4, 4)[:, 1:3, :, 1:3, :3].mean((1, 3)), atol=0.5)
    np.testing.assert_array_equal(ours, mx.image.imresize(mx.image.imread(tmp_path / "a.png"), 16, 12).asnumpy())


def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path):
    Image.fromarray(NOISE[..., :3]).save(tmp_path / "a.jpg")
    whole = (tmp_path / "a.jpg").read_bytes()
    np.testing.assert_array_equal(mx.image.imdecode(whole[:-2]).asnumpy(), mx.image.imdecode(whole).asnumpy())
    with pytest.raises(mx.MXNetError, match="cut short"):
        mx.image.imdecode(whole[:-200])


@pytest.mark.parametrize(
    ("name", "dtype", "message"), [("a.pcx", "uint8", "the format PCX"), ("a.tiff", "float32", "32-bit samples")]
)
def test_a_picture_that_we_cannot_read_is_not_called_damaged(tmp_path, name, dtype, message):
    Image.fromarray(NOISE[..., 0].astype(dtype)).save(tmp_path / name)
    with pytest.raises(mxdc.MxdcError, match=message):
        as_input(tmp_path / name, (1, 3, 4, 4))


def test_only_the_command_turns_a_photo_upright_and_says_so(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(NOISE[..., :3]).save(tmp_path / "a.jpg", exif=exif)
    heard = []
    with mxdc.listening(heard.append):
        turned = as_input(tmp_path / "a.jpg", (1, 3, 48, 64))
    np.testing.assert_array_equal(turned[::-1, ::-1], mx.image.imread(tmp_path / "a.jpg").asnumpy())
    assert "turned" in [each.code for each in heard]


def test_record_batches_go_on_where_the_last_was_filled_up(tmp_path):
    records = mx.recordio.MXRecordIO(str(tmp_path / "set.rec"), "w")
    for index in range(5):
        records.write(mx.recordio.pack_img(mx.recordio.IRHeader(0, index, index, 0), NOISE[:2, :3, :3]))
    records.close()
    batches = mx.io.ImageRecordIter(path_imgrec=str(tmp_path / "set.rec"), data_shape=(3, 4, 4), batch_size=2)
    epochs = []
    for _ in range(3):
        epochs.append([(*batch.label[0].asnumpy(), batch.pad) for batch in batches])
        batches.reset()
    first = [(0, 1, 0), (2, 3, 0), (4, 0, 1)]
    assert epochs == [first, [(1, 2, 0), (3, 4, 0)], first]


PROBE = """
import glob
import numpy as np
found = {}
for name in sorted(glob.glob("picture*")):
    for flag in (0, 1):
        found[f"decode {name} {flag}"] = mx.image.imread(name, flag)
for size in ((224, 224), (299, 171), (1500, 40)):
    found[f"resize 1 large {size}"] = mx.image.imresize(mx.image.imread("large.bmp"), *size)
picture = mx.image.imread("picture.png")
for interp in (0, 1, 2, 3, 4, 9):
    for size in (7, 16, 24, 37, 96, 101):
        found[f"resize {interp} short {size}"] = mx.image.resize_short(picture, size, interp)
    for size in ((20, 30), (100, 30), (70, 90)):
        found[f"resize {interp} crop {size}"] = mx.image.center_crop(picture, size, interp)[0]
        found[f"resize {interp} whole {size}"] = mx.image.fixed_crop(picture, 0, 0, 64, 48, size, interp)
        batches = mx.io.ImageRecordIter(
            path_imgrec="set.rec", data_shape=(3, *size), batch_size=1, resize=40, inter_method=interp
        )
        found[f"resize {interp} record {size}"] = next(iter(batches)).data[0].copy()
    if interp < 5:
        transform = mx.gluon.data.vision.transforms.Resize(29, keep_ratio=True, interpolation=interp)
        found[f"resize {interp} gluon"] = transform(picture)
        found[f"float {interp}"] = mx.image.imresize(picture.astype("float32"), 50, 21, interp)
found = {key: value.asnumpy() for key, value in found.items()}
"""


def allowed_error(key):
    """OpenCV's cubic, area and Lanczos sums are in float32, so a byte near a tie may round the other way."""
    if key.startswith("float"):
        return 1e-3
    return int(key.startswith(("resize 2", "resize 3", "resize 4", "resize 9", "decode picture-cmyk")))


@pytest.mark.oracle
def test_pictures_are_decoded_and_resized_as_by_mxnet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour = Image.fromarray(NOISE[..., :3])
    for suffix in ("png", "jpg", "bmp", "tiff"):
        colour.save(f"picture.{suffix}")
        colour.convert("L").save(f"picture-grey.{suffix}")
    colour.convert("CMYK").save("picture-cmyk.jpg")
    colour.save("picture-progressive.jpg", progressive=True, subsampling=0)
    colour.convert("P").save("picture-palette.png", transparency=3)
    colour.convert("1").save("picture-bits.png")
    Image.fromarray(NOISE).save("picture-alpha.png")
    Image.fromarray(DEEP).save("picture-deep.png")
    Image.fromarray(DEEP).save("picture-deep.tiff")
    Image.fromarray(np.tile(NOISE[:47, :61, :3], (21, 21, 1))).save("large.bmp")
    records = mx.recordio.MXRecordIO("set.rec", "w")
    records.write(mx.recordio.pack(mx.recordio.IRHeader(0, 0, 0, 0), Path("picture.png").read_bytes()))
    records.close()
    run_in_mxnet(f"import mxnet as mx\n{PROBE}\nnp.savez('theirs.npz', **found)")
    ours = {"mx": mx}
    exec(PROBE, ours)
    with np.load("theirs.npz") as theirs:
        assert list(theirs) == list(ours["found"])
        for key, value in ours["found"].items():
            np.testing.assert_allclose(value, theirs[key], rtol=0, atol=allowed_error(key), err_msg=key, strict=True)
            if key.startswith("resize"):
                assert (value != theirs[key]).mean() < 0.01, key
