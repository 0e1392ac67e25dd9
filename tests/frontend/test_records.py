"""RecordIO readers in workers, and random augmentations. `probes/record_iterators.py` compares the rest with MXNet."""

import colorsys
import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from mxdc import mxnet as mx
from mxdc.frontend.mxnet.records.pixels import shifted_in_hls


def records(flag):
    return mx.recordio.MXIndexedRecordIO("all.idx", "all.rec", flag)


@pytest.fixture
def reader():
    writer = records("w")
    for key in range(4):
        writer.write_idx(key, bytes([key]))
    writer.close()
    return records("r")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_does_not_move_its_parents_offset(reader):
    assert reader.read() == b"\0"
    worker = multiprocessing.get_context("fork").Process(target=reader.read_idx, args=[2])
    worker.start()
    worker.join()
    assert (worker.exitcode, reader.read()) == (0, b"\1")


def test_threads_each_get_the_record_that_they_ask_for(reader):
    keys = [0, 3, 1, 2] * 200
    with ThreadPoolExecutor(4) as pool:
        assert [record[0] for record in pool.map(reader.read_idx, keys)] == keys


def test_a_reader_pickles_and_an_open_writer_does_not(reader):
    assert pickle.loads(pickle.dumps(reader)).read_idx(2) == b"\2"
    with pytest.raises(TypeError, match="would empty"):
        pickle.dumps(records("w"))


def test_a_jpeg_is_turned_upright_in_a_record_but_not_by_imdecode():
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:, :16] = 255
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6  # a quarter turn clockwise, which brings the left half to the top
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", exif=tags)
    writer = records("w")
    writer.write_idx(0, mx.recordio.pack((0, 0.0, 0, 0), jpeg.getvalue()))
    writer.close()
    batch = mx.io.ImageRecordIter(path_imgrec="all.rec", data_shape=(3, 32, 16), batch_size=1).next()
    np.testing.assert_allclose(batch.data[0].asnumpy()[0, 0], np.rot90(pixels[..., 0], -1), atol=2)
    assert mx.image.imdecode(jpeg.getvalue()).shape == (16, 32, 3)


def test_shifts_of_hue_lightness_and_saturation_agree_with_colorsys():
    pixels = np.random.default_rng(0).integers(0, 256, (1, 200, 3), np.uint8)
    pixels[0, :3] = [[0], [128], [255]]  # greys have no hue
    expected = [
        colorsys.hls_to_rgb(*np.clip(np.add(colorsys.rgb_to_hls(*pixel / 255), [20 / 180, -30 / 255, 40 / 255]), 0, 1))
        for pixel in pixels[0]
    ]
    np.testing.assert_allclose(shifted_in_hls(pixels, 20, -30, 40)[0], np.multiply(expected, 255), atol=5)


def test_a_box_stays_on_its_object_through_padding_crops_and_mirrors():
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[8:24, 8:40] = 255
    writer = records("w")
    writer.write_idx(0, mx.recordio.pack_img((0, [2, 5, 3, 0.1, 0.2, 0.5, 0.6], 0, 0), pixels, img_fmt=".png"))
    writer.close()
    padding = {"rand_pad_prob": 0.5, "max_pad_scale": 2, "fill_value": 0}
    crops = {"rand_crop_prob": 0.7, "num_crop_sampler": 2, "min_crop_scales": 0.5, "min_crop_overlaps": (0.1, 0.3)}
    batch = mx.io.ImageDetRecordIter(
        path_imgrec="all.rec", data_shape=(3, 50, 50), batch_size=30, rand_mirror_prob=0.5, **padding, **crops
    ).next()
    boxes = batch.label[0].asnumpy()[:, 7:11]
    assert len(np.unique(boxes, axis=0)) > 15
    for image, box in zip(batch.data[0].asnumpy(), boxes, strict=True):
        rows, columns = np.nonzero(image[0] > 127)
        np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box * 50, atol=3)


def test_an_argument_that_mxnet_ignores_gets_a_warning(said):
    Path("rows.svm").write_text("1 0:2\n0 2:3\n")
    options = {"data_libsvm": "rows.svm", "data_shape": (3,), "batch_size": 1, "prefetch_buffer": 2}
    (batch,) = mx.io.LibSVMIter(num_parts=2, part_index=1, shuffle=True, **options)
    assert batch.data[0].asnumpy().tolist() == [[0, 0, 3]]
    assert [each.message for each in said] == [
        "this iterator has no argument `shuffle`, and ignores that as MXNet does"
    ]
