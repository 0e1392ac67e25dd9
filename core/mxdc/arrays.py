"""Values: dense numpy arrays, the two sparse forms, and the description of a value without its contents."""

from __future__ import annotations

from math import prod
from typing import Any, Final, NamedTuple, NoReturn, TypeAlias

from mxdc.lazy import np, scipy_sparse

DENSE: Final = "default"
ROW_SPARSE: Final = "row_sparse"
CSR: Final = "csr"
STYPES: Final = (DENSE, ROW_SPARSE, CSR)  # in the order of MXNet's codes

ITEM_SIZES: Final = {
    "float32": 4, "float64": 8, "float16": 2, "uint8": 1, "int32": 4, "int8": 1, "int64": 8,
    "bool": 1, "int16": 2, "uint16": 2, "uint32": 4, "uint64": 8, "bfloat16": 2,
}  # fmt: skip
DTYPES: Final = tuple(ITEM_SIZES)  # in the order of MXNet's codes
FLOATS: Final = frozenset({"float16", "float32", "float64", "bfloat16"})

# What kernels and gradient bodies handle: a numpy array, a sparse value, an `Unread`, or a traced value.
Array: TypeAlias = Any


class Spec(NamedTuple):
    """A value's shape, dtype and storage type."""

    shape: tuple[int, ...]
    dtype: str
    stype: str = DENSE

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size when dense."""
        return prod(self.shape) * ITEM_SIZES[self.dtype]


class UnreadError(TypeError, AttributeError):
    """It is an AttributeError too, so that `hasattr` can ask an `Unread`."""


class Unread(Spec):
    """A placeholder for a value that a kernel does not read. Only its shape and dtype may be used."""

    __slots__ = ()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UnreadError("it read a value that it does not name in `keeps`, or that it names in `unread`")

    __array__ = __getattr__ = __getitem__ = __iter__ = __contains__ = __len__ = __bool__ = __float__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __abs__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _refuse


class Sparse:
    """The base of the two sparse forms. `data` holds the stored values, and `indices` is int64."""

    __slots__ = ("data", "indices", "shape")
    stype: str
    data: Array
    indices: Array
    shape: tuple[int, ...]

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def with_data(self, data: Array) -> Sparse:
        """The same pattern with other stored values."""
        raise NotImplementedError

    def to_dense(self) -> Array:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.stype} {self.shape} {self.dtype}, {self.data.size} stored values>"


class RowSparse(Sparse):
    """Whole rows `data[i]` at the ascending, distinct positions `indices[i]`; the other rows are zero."""

    __slots__ = ()
    stype = ROW_SPARSE

    def __init__(self, data: Array, indices: Array, shape: tuple[int, ...]) -> None:
        self.data = data
        self.indices = np.asarray(indices, np.int64)
        self.shape = tuple(shape)

    def with_data(self, data: Array) -> RowSparse:
        return RowSparse(data, self.indices, (self.shape[0], *data.shape[1:]))

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.dtype)
        dense[self.indices] = self.data
        return dense


class Csr(Sparse):
    """A matrix whose row `r` has `data[indptr[r]:indptr[r + 1]]` in the ascending columns `indices[...]`."""

    __slots__ = ("indptr",)
    stype = CSR

    def __init__(self, data: Array, indices: Array, indptr: Array, shape: tuple[int, ...]) -> None:
        self.data = data
        self.shape = tuple(shape)
        self.indices = np.asarray(indices, np.int64)
        self.indptr = np.asarray(indptr, np.int64)

    @staticmethod
    def from_scipy(matrix: Any) -> Csr:
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return Csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape)

    def to_scipy(self) -> Any:
        data = self.data.astype(np.float32) if self.dtype == np.float16 else self.data  # scipy has no float16
        return scipy_sparse.csr_array((data, self.indices, self.indptr), self.shape)

    def rows(self) -> Array:
        """The row of each stored value."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def with_data(self, data: Array) -> Csr:
        return Csr(data, self.indices, self.indptr, self.shape)

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.dtype)
        dense[self.rows(), self.indices] = self.data
        return dense


_DTYPE_NAMES: dict[object, str] = {}


def dtype_of(value: Array) -> str:
    dtype = value.dtype
    name = _DTYPE_NAMES.get(dtype)  # numpy takes microseconds to spell a dtype's name
    if name is None:
        name = _DTYPE_NAMES[dtype] = dtype if isinstance(dtype, str) else dtype.name
    return name


def stype_of(value: Array) -> str:
    return getattr(value, "stype", DENSE)


def spec_of(value: Array) -> Spec:
    return Spec(value.shape, dtype_of(value), stype_of(value))


def stored_values(value: Array) -> Array:
    """The numbers that a value holds: all of a dense one's, and those that a sparse one stores."""
    return value.data if isinstance(value, Sparse) else value


def own_copy(value: Array) -> Array:
    """Return a result that the executor's next call cannot overwrite. Sparse values are always new already."""
    return value if isinstance(value, Sparse) else value.copy()


def to_dense(value: Array) -> Array:
    return value.to_dense() if isinstance(value, Sparse) else value


def to_dtype(value: Array, dtype: str) -> Array:
    if isinstance(value, Sparse):
        return value.with_data(value.data.astype(dtype, copy=False))
    return np.asarray(value).astype(dtype, copy=False)


def to_stype(value: Array, stype: str) -> Array:
    """Convert between storage types; between the sparse ones, only the stored rows become dense."""
    if stype_of(value) == stype:
        return value
    if stype == DENSE:
        return value.to_dense()
    if stype == ROW_SPARSE:
        if isinstance(value, Csr):
            rows, position = np.unique(value.rows(), return_inverse=True)
            data = np.zeros((len(rows), value.shape[1]), value.dtype)
            data[position, value.indices] = value.data
            return RowSparse(data, rows, value.shape)
        rows = np.flatnonzero((value != 0).any(axis=tuple(range(1, value.ndim))))
        return RowSparse(value[rows], rows, value.shape)
    stored = value.data if isinstance(value, RowSparse) else value
    rows, columns = np.nonzero(stored)
    data = stored[rows, columns]
    if isinstance(value, RowSparse):
        rows = value.indices[rows]
    return Csr(data, columns, np.searchsorted(rows, np.arange(value.shape[0] + 1)), value.shape)


def zeros(spec: Spec) -> Array:
    """An all-zero value; a sparse one stores nothing."""
    if spec.stype == ROW_SPARSE:
        return RowSparse(np.zeros((0, *spec.shape[1:]), spec.dtype), (), spec.shape)
    if spec.stype == CSR:
        return Csr(np.zeros(0, spec.dtype), (), np.zeros(spec.shape[0] + 1, np.int64), spec.shape)
    return np.zeros(spec.shape, spec.dtype)


def sum_rows(rows: Array, indices: Array, shape: tuple[int, ...]) -> RowSparse:
    """The row_sparse value that has `rows[i]` added at row `indices[i]`, in any order and with repeats."""
    bits = len(indices).bit_length()
    if shape[0] << bits < 1 << 63:  # sorting index and position as one number is several times faster than argsort
        order = np.sort(indices.astype(np.int64, copy=False) << bits | np.arange(len(indices))) & (1 << bits) - 1
    else:
        order = np.argsort(indices, kind="stable")
    ordered = indices[order]
    first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    data = rows.take(order[first], axis=0)
    repeats = np.flatnonzero(~first)  # scattering only these is many times faster than scattering all rows
    if len(repeats):
        np.add.at(data, np.cumsum(first)[repeats] - 1, rows[order[repeats]])
    return RowSparse(data, ordered[first], shape)


def add_values(*terms: Array) -> Array:
    """Sum values of one shape. Terms of one sparse type merge and stay sparse; any other mix is dense."""
    first = terms[0]
    if all(isinstance(term, RowSparse) for term in terms):
        rows = np.concatenate([term.data for term in terms])
        return sum_rows(rows, np.concatenate([term.indices for term in terms]), first.shape)
    if all(isinstance(term, Csr) for term in terms):
        merged = sum((term.to_scipy() for term in terms[1:]), first.to_scipy())
        return to_dtype(Csr.from_scipy(merged), first.dtype)
    if len(terms) == 2 and not any(isinstance(term, Sparse) for term in terms):
        return np.add(*terms, out=np.empty(first.shape, first.dtype), casting="unsafe")
    total = np.zeros(first.shape, first.dtype)
    for term in terms:
        add_into(total, term)
    return total


def add_into(dense: Array, term: Array) -> None:
    if isinstance(term, RowSparse):
        dense[term.indices] += term.data
    elif isinstance(term, Csr):
        dense[term.rows(), term.indices] += term.data
    else:
        np.add(dense, term, out=dense, casting="unsafe")
