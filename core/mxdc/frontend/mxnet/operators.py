"""The namespaces of operator functions: `nd`, `sym`, `np` and `npx`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mxdc.frontend.arrays import array_files, control_flow, foreign, symbol
from mxdc.frontend.arrays.array_functions import ClassicArrays, SparseArrays, waitall
from mxdc.frontend.arrays.classic_functions import ClassicFunctions
from mxdc.frontend.arrays.methods import NumpyMethods
from mxdc.frontend.arrays.namespaces import Operators, operator_function
from mxdc.frontend.arrays.ndarray import ndarray
from mxdc.frontend.engine import device
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import Tensor, as_shape
from mxdc.frontend.mxnet import symbol_methods, util
from mxdc.frontend.numpy_api.functions import Numpy
from mxdc.frontend.numpy_api.linalg import NumpyLinalg
from mxdc.frontend.numpy_api.random import ExtensionRandom, NumpyRandom

# The functions of `npx` whose parameters or defaults are not their operator's.
_SIGNATURES: dict[str, tuple[str, dict[str, Any]]] = {
    "activation": ("data act_type", {"act_type": "relu"}),
    "softmax": ("data length axis temperature use_length dtype", {}),
    "batch_norm": (
        "x gamma beta running_mean running_var eps momentum fix_gamma use_global_stats output_mean_var axis",
        {},
    ),
    "log_softmax": ("data axis length temperature use_length dtype", {}),
    "rnn": (
        "data parameters state state_cell sequence_length mode state_size num_layers bidirectional state_outputs p "
        "use_sequence_length projection_size",
        {},
    ),
    "group_norm": ("data gamma beta num_groups eps", {"eps": 1e-3}),
    "fully_connected": ("x weight bias num_hidden no_bias flatten", {"no_bias": True}),
    "convolution": (
        "data weight bias kernel stride dilate pad num_filter num_group workspace no_bias",
        {"num_filter": 1},
    ),
    "deconvolution": (
        "data weight bias kernel stride dilate pad adj target_shape num_filter num_group workspace no_bias",
        {"num_filter": 1, "no_bias": False},
    ),
    "pooling": (
        "data kernel stride pad pool_type pooling_convention global_pool cudnn_off p_value count_include_pad",
        {},
    ),
    "pick": ("data index axis mode keepdims", {}),
    "leaky_relu": ("data gamma act_type slope lower_bound upper_bound", {}),
}


class Extension(Operators):
    """`npx`: the neural network operators, for numpy-like arrays."""

    foreach = staticmethod(control_flow.foreach)
    while_loop = staticmethod(control_flow.while_loop)
    cond = staticmethod(control_flow.cond)
    waitall = staticmethod(waitall)
    save = staticmethod(array_files.save_npy)
    savez = staticmethod(array_files.save_npz)
    load = staticmethod(array_files.load_numpy)
    from_numpy = staticmethod(partial(foreign.from_numpy, array_cls=ndarray))
    from_dlpack = staticmethod(partial(foreign.from_dlpack, numpy=True))
    to_dlpack_for_read = to_dlpack_for_write = staticmethod(foreign.to_dlpack)

    def _find(self, name: str) -> Callable[..., Any] | None:
        if name in _SIGNATURES:
            return partial(self._by_signature, name)
        if name.startswith("_"):
            return None
        return getattr(util, name, None) or vars(device).get(name) or super()._find(name)

    def _by_signature(self, function: str, /, *args: Any, **keywords: Any) -> Any:
        parameters, defaults = _SIGNATURES[function]
        given = defaults | by_name(function, parameters.split(), args, keywords)
        if given.get("no_bias"):
            given["bias"] = None
        if "length" in given:
            given["use_length"] = given["length"] is not None
        inputs = [given.pop(name) for name in parameters.split() if isinstance(given.get(name), Tensor)]
        return operator_function(f"_npx_{function}", self._symbolic, True)(*inputs, **given)

    def embedding(
        self, data: Any, weight: Any, input_dim: Any = None, output_dim: Any = None, *args: Any, **options: Any
    ) -> Any:
        options = by_name("embedding", ("dtype", "sparse_grad"), args, options)
        sizes = {"input_dim": input_dim or weight.shape[0], "output_dim": output_dim or weight.shape[1]}
        return self._call("Embedding", data, weight, **sizes, **options)

    def reshape(self, a: Any, newshape: Any, reverse: bool = False, order: str = "C") -> Any:
        return self._call("_npx_reshape", a, newshape=as_shape(newshape), reverse=reverse, order=order)

    def gelu(self, data: Any) -> Any:
        return self._call("LeakyReLU", data, act_type="gelu")

    def seed(self, seed: int, **_: Any) -> None:
        session.seed(int(seed))


def _numpy_namespaces(symbolic: bool) -> dict[str, Any]:
    base = "mxnet.symbol" if symbolic else "mxnet"
    numpy = Numpy(
        f"{base}.numpy",
        symbolic,
        linalg=NumpyLinalg(f"{base}.numpy.linalg", symbolic),
        random=NumpyRandom(f"{base}.numpy.random", symbolic),
        **({"_Symbol": symbol._Symbol} if symbolic else {"ndarray": ndarray}),
    )
    extension = Extension(
        f"{base}.numpy_extension",
        symbolic,
        ("_npx_",),
        True,
        image=Operators(f"{base}.numpy_extension.image", symbolic, ("_image_",), True),
        random=ExtensionRandom(f"{base}.numpy_extension.random", symbolic),
    )
    return {"np": numpy, "numpy": numpy, "npx": extension, "numpy_extension": extension}


def _update_operator(name: str) -> Callable[..., Any] | None:
    from mxdc.frontend.mxnet.update_operators import find

    return find(name)


nd = ClassicArrays(
    "mxnet.ndarray",
    False,
    sparse=SparseArrays("mxnet.ndarray.sparse", False, ("_sparse_", "")),
    **_numpy_namespaces(False),
)
sym = ClassicFunctions(
    "mxnet.symbol",
    True,
    sparse=Operators("mxnet.symbol.sparse", True, ("_sparse_", "")),
    Symbol=symbol.Symbol,
    var=symbol.var,
    Variable=symbol.var,
    Group=symbol.group,
    load=symbol.load,
    load_json=symbol.load_json,
    fromjson=symbol.load_json,
    **_numpy_namespaces(True),
)
vars(nd).update(ndarray=nd, utils=nd)
vars(nd.np).update(multiarray=nd.np)
vars(sym).update(symbol=sym)
np = nd.np
npx = nd.npx
NumpyMethods._functions = np
nd._more = nd.sparse._more = nd.contrib._more = _update_operator
symbol_methods.register()
