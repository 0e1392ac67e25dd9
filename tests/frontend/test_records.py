"""RecordIO readers in a data loader's workers, and the orientation of the JPEGs that they hold."""

import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from mxdc import mxnet as mx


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
