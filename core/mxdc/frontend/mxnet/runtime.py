"""What MXNet was built with. Scripts ask before they choose a device or a backend."""

from __future__ import annotations

from typing import NamedTuple

from mxdc.frontend.mxnet.layout import rest_of

# Linear algebra, images and large arrays work. No other build feature exists here.
_ENABLED = "BLAS_OPEN LAPACK OPENCV INT64_TENSOR_SIZE"
_DISABLED = (
    "CUDA CUDNN NCCL CUDA_RTC TENSORRT CUTENSOR CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX "
    "CPU_AVX2 OPENMP SSE F16C JEMALLOC BLAS_ATLAS BLAS_MKL BLAS_APPLE MKLDNN ONEDNN CAFFE PROFILER DIST_KVSTORE CXX14 "
    "SIGNAL_HANDLER DEBUG TVM_OP"
)


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    return [Feature(name, name in _ENABLED.split()) for name in f"{_ENABLED} {_DISABLED}".split()]


class Features(dict[str, Feature]):
    def __init__(self) -> None:
        super().__init__({feature.name: feature for feature in feature_list()})

    def __repr__(self) -> str:
        return str(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        if feature_name.upper() not in self:
            raise RuntimeError(f"Feature '{feature_name}' is unknown, known features are: {list(self)}")
        return self[feature_name.upper()].enabled


__getattr__ = rest_of(__name__)
