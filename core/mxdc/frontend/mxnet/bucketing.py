"""`mx.mod.BucketingModule`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mxdc.frontend.engine.session import NameManager
from mxdc.frontend.mxnet import model
from mxdc.frontend.mxnet.module import Module

_BY_BUCKET = ("symbol", "_exec", "data_shapes", "label_shapes", "data_names", "label_names", "_input_names")


class BucketingModule(Module):
    """A module whose symbol depends on each batch's `bucket_key`. All symbols share the default one's weights."""

    def __init__(
        self, sym_gen: Callable[[Any], Any], default_bucket_key: Any = None, *args: Any, **settings: Any
    ) -> None:
        self._sym_gen = sym_gen
        self._default_key = default_bucket_key
        self._key = default_bucket_key
        super().__init__(*self._generate(default_bucket_key), *args, **settings)
        self._buckets: dict[Any, dict[str, Any]] = {}

    @classmethod
    def load(  # type: ignore[override]
        cls, prefix: str, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **settings: Any
    ) -> BucketingModule:
        if sym_gen is None:
            raise AssertionError("sym_gen is required for loading BucketingModule")
        module = cls(sym_gen, default_bucket_key, **settings)
        module._arg_params, module._aux_params = model.load_params(prefix, epoch)
        module.params_initialized = True
        return module

    def save_checkpoint(  # type: ignore[override]
        self, prefix: str, epoch: int, remove_amp_cast: bool = False, *, save_optimizer_states: bool = False
    ) -> None:
        """The weights, and the symbol of the current bucket."""
        super().save_checkpoint(prefix, epoch, save_optimizer_states)

    def _generate(self, key: Any) -> Any:
        with NameManager():  # so that unnamed layers have the same weights in every bucket
            return self._sym_gen(key)

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        self._buckets[self._key] = {field: getattr(self, field) for field in _BY_BUCKET}
        self._key = bucket_key
        if bucket_key in self._buckets:
            vars(self).update(self._buckets[bucket_key])
            return
        self.symbol, data_names, label_names = self._generate(bucket_key)
        self.data_names = list(data_names or ())
        self.label_names = list(label_names or ())
        self._input_names = {*self.data_names, *self.label_names, *self._state_names}
        self._allocate(data_shapes, label_shapes, self._buckets[self._default_key]["_exec"])

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("binded")
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        super().forward(data_batch, is_train)
