"""The dtypes that onnxruntime computes in. ONNX allows more, but a file that cannot run cannot be verified."""

from __future__ import annotations

from mxdc.arrays import FLOATS, ITEM_SIZES
from mxdc.exporters.registry import Refusal

# The operators that are not listed take every dtype. float16 is left to the runtime, which widens it where it must.
_OPERATORS = {
    "float32": "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf GridSample "
    "GlobalAveragePool GlobalMaxPool LeakyRelu MaxRoiPool PRelu Selu Sinh Softplus Softsign Tan",
    "float32 float64": "BatchNormalization Ceil Cos Exp Floor IsNaN Log LogSoftmax Reciprocal RoiAlign Round Sigmoid "
    "Sin Softmax Sqrt Tanh",
    "float32 float64 int32 int64": "Abs Add ArgMax ArgMin Clip CumSum Div Einsum Equal Greater GreaterOrEqual Less "
    "LessOrEqual MatMul Max Min Mul Neg Pad Pow ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Sub Tile TopK "
    "Trilu Where",
    "float32 float64 int32": "Relu",
    "float32 float64 int8 uint8": "MaxPool",
}
_DTYPES = {name: dtypes.split() for dtypes, names in _OPERATORS.items() for name in names.split()}


def working_dtype(op_type: str, dtype: str) -> str:
    """Return `dtype`, or a wider one for integers that have no kernel."""
    offered = _DTYPES.get(op_type)
    if offered is None or dtype in offered or dtype == "float16":
        return dtype
    if dtype in FLOATS:
        raise Refusal(f"needs {op_type} in {dtype}, which onnxruntime lacks; try --dtype NAME=float32")
    wider = ("int32", "float32") if ITEM_SIZES[dtype] < 4 else ("int64", "float64")
    if dtype == "uint64" or not set(wider) & set(offered):
        raise Refusal(f"needs {op_type} in {dtype}, which onnxruntime lacks")
    return next(each for each in wider if each in offered)
