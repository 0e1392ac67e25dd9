"""Input values from files of any kind: arrays, LibSVM text and photos."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.arrays import Array, to_dtype
from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.formats import images, libsvm, sniff
from mxdc.formats.files import Bytes, PathLike, expanded, read_bytes
from mxdc.formats.images import ImageOptions
from mxdc.formats.stored import Stored
from mxdc.formats.values import by_name, read_arrays
from mxdc.inference.fitting import Fitter
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.model.facts import seeds_of
from mxdc.model.state import ModelState


def read_input_files(model: ModelState, paths: Mapping[str, PathLike], image: ImageOptions | None = None) -> ModelState:
    for name, path in paths.items():
        model.require_variable(name, "a value")
        file = expanded(path)
        data = read_bytes(file)
        if sniff.is_weights(data) or sniff.is_zip(data):
            value = _one_array(data, file, name)
        else:
            value = Stored.of(_converted(model, name, data, file, image or ImageOptions()), file)
        model = model.given({name: value}).with_files(file)
    return model


def _one_array(data: Bytes, file: str, name: str) -> Stored:
    arrays = by_name(read_arrays(data, file, {name}))
    if name in arrays or len(arrays) == 1:
        return arrays.get(name) or next(iter(arrays.values()))
    raise MxdcError("bad-file", f"`{file}` has no array `{name}`", notes=[f"it holds {quoted(arrays) or 'nothing'}"])


def _converted(model: ModelState, name: str, data: Bytes, file: str, options: ImageOptions) -> Array:
    """These files do not say what shape and dtype to take, so the model is asked."""
    if name not in model.variable_names:  # no output needs it, but a later `cut` may
        model = model.with_graph(model.whole_graph)
    graph = model.graph
    seeds = seeds_of(model.graph, model.said)
    entry = next(node.entry for node in graph.variables if node.name == name)
    facts = model.facts
    fitter = Fitter(graph, seeds.shapes, entry)
    known = facts.shapes[entry]
    if not libsvm.is_libsvm(data):
        return to_dtype(_photo(name, data, file, options, known, fitter), facts.dtypes[entry])
    known = known or (found if isinstance(found := fitter.attempt((UNKNOWN, UNKNOWN)), tuple) else ())
    width = known[1] if len(known) == 2 and known[1] > 0 else None
    return to_dtype(libsvm.read_libsvm(data, file, width).features, facts.dtypes[entry])


def _photo(name: str, data: Bytes, file: str, options: ImageOptions, known: Shape | None, fitter: Fitter) -> Array:
    images.open_image(data, file, "a file of arrays, LibSVM text or a whole picture")
    fit = fitter.complete(known or (UNKNOWN,) * 4)
    shape = known or (fit.shape if fit and len(fit.free) < 3 else (1, 3, UNKNOWN, UNKNOWN))
    if len(shape) not in (3, 4):
        message = f"`{name}` has the shape {shape_text(shape)}, which is not an image's"
        raise MxdcError("usage", message, help=f"give one with --shape {name}=1,CHANNELS,HEIGHT,WIDTH")
    channels_last = shape[-1] in (1, 3) and shape[-3] not in (1, 3)
    channel_axis = -1 if channels_last else -3
    channels = options.channels or ("gray" if shape[channel_axis] == 1 else "rgb")
    count = 1 if channels == "gray" else 3

    def laid_out(size: tuple[int, ...]) -> Shape:
        return (1,) * (len(shape) - 3) + ((*size, count) if channels_last else (count, *size))

    def size_in(whole: Shape) -> tuple[int, int]:
        return (whole[-3], whole[-2]) if channels_last else (whole[-2], whole[-1])

    image = images.decode_image(data, file, grey=channels == "gray", upright=True)
    own = image.shape[:2]
    size = options.resize or (size_in(known) if known and UNKNOWN not in size_in(known) else own)
    if size == own and not options.resize and fit and len(fit.shape) == len(shape) and not fitter.fits(laid_out(own)):
        size = size_in(fit.shape)
    if size != own and not options.resize:
        note("resized", f"{file} is resized from {own[0]}x{own[1]} to {size[0]}x{size[1]} to fit `{name}`")
    pixels = images.image_values(image, size, channels, options)
    return np.ascontiguousarray(pixels if channels_last else pixels.transpose(2, 0, 1)).reshape(laid_out(size))
