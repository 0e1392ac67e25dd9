"""MXNet 1.9.1: the arguments of the iterators over files. Whatever is random is pinned by equal limits."""

import mxnet as mx
import numpy as np
from probe import main, png, raised

BOXES = [[0, 0.1, 0.2, 0.5, 0.6], [1, 0.5, 0.5, 0.5, 0.9], [2, 0.3, 0.4, 0.8, 0.9]]  # the second is empty


def write(name, labels):
    rows, columns = np.mgrid[:12, :16]
    writer = mx.recordio.MXRecordIO(name, "w")
    for index, label in enumerate(labels):
        pixels = np.stack([rows * 12 + index, columns * 12, 200 - rows * 4 - columns * 4], -1).astype("uint8")
        writer.write(mx.recordio.pack((0, label, 10 + index, 0), png(pixels)))
    writer.close()
    return {"path_imgrec": name, "batch_size": 2, "preprocess_threads": 1, "verbose": False}


def first(**options):
    return mx.io.ImageRecordIter(
        **{**write("set.rec", [0.0, 1.0, 2.0, 3.0]), "data_shape": (3, 4, 6), **options}
    ).next()


def case_crops_and_normalization():
    return {
        "crop size": first(min_crop_size=8, max_crop_size=8, inter_method=0).data,
        "whole area": first(random_resized_crop=True).data,
        "normalized": first(mean_r=10, mean_b=30, std_g=2, scale=0.5, mirror=True).data,
        "bytes": first(dtype="uint8", mean_r=10).data,
        "label width": raised(first, label_width=2),
    }


def case_affine_maps():
    """Each puts pixel centres on pixel centres, so OpenCV's rounding of positions plays no part."""
    return {
        "rotate": first(rotate=90, data_shape=(3, 12, 16), fill_value=7).data,
        "list": first(rotate_list="180").data,
        "scale": first(min_random_scale=0.5, max_random_scale=0.5).data,
        "aspect": first(min_aspect_ratio=3, max_aspect_ratio=3, data_shape=(3, 12, 16)).data[0][:, :, ::3],
        "size": first(min_img_size=20, data_shape=(3, 20, 20)).data[0].mean(axis=(0, 2, 3)),
    }


def case_a_mean_image_is_made_and_kept():
    return {"data": first(mean_img="mean.bin").data, "file": mx.nd.load("mean.bin")}


def case_labels_from_a_list():
    with open("set.lst", "w") as file:
        file.writelines(f"{10 + index}\t{index * 2}\t7\t{index}.png\n" for index in (3, 2, 1, 0))
    return {"labels": first(path_imglist="set.lst", label_width=2).label}


def case_detection():
    given = write("boxes.rec", [[3, 5, 9, *np.ravel(BOXES[:count])] for count in (3, 1)])
    found = {}
    for name, options in {
        "plain": {"data_shape": (3, 6, 8), "inter_method": 0, "mean_g": 20, "std_r": 2},
        "mirrored": {"data_shape": (3, 12, 16), "rand_mirror_prob": 1, "label_pad_width": 20, "label_pad_value": -2},
    }.items():
        batches = mx.io.ImageDetRecordIter(**given, **options)
        batch = batches.next()
        found[name] = [batch.data, batch.label[0].asnumpy(), batches.provide_label]
    for mode in ("fit", "shrink"):
        found[mode] = mx.io.ImageDetRecordIter(**given, data_shape=(3, 32, 32), resize_mode=mode).next().label[0][0, :4]
    return found | {"narrow": raised(mx.io.ImageDetRecordIter, **given, data_shape=(3, 6, 8), label_pad_width=9)}


def case_two_iterators_over_one_file_stay_in_step():
    options = write("set.rec", list(map(float, range(12)))) | {"shuffle": True, "rand_crop": True, "batch_size": 12}
    pair = [mx.io.ImageRecordIter(data_shape=(3, 4, 6), **options) for _ in range(2)]
    images = [each.next().data[0].asnumpy() for each in pair]
    return {
        "same": bool((images[0] == images[1]).all()),
        "one array": [pair[0].getdata().shape, pair[0].getlabel().shape],
    }


def case_parts_of_mnist():
    with open("images", "wb") as images, open("labels", "wb") as labels:
        images.write(np.array([2051, 5, 28, 28], ">i4").tobytes() + bytes(5 * 784))
        labels.write(np.array([2049, 5], ">i4").tobytes() + bytes(range(5)))
    options = {"image": "images", "label": "labels", "batch_size": 1, "shuffle": False, "silent": True, "num_parts": 2}
    return {part: [each.label[0].copy() for each in mx.io.MNISTIter(part_index=part, **options)] for part in (0, 1)}


if __name__ == "__main__":
    main(globals())
