"""The base of every operator. docs/custom-operators.md walks through writing one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, cast

from mxdc.arrays import Array, Spec
from mxdc.diagnostics import counted
from mxdc.ir.graph import CLASSIC, Dialect, Graph
from mxdc.ir.roles import Role
from mxdc.ir.shapes import Shape
from mxdc.ops.base import contract
from mxdc.ops.base.attributes import REQUIRED, Attribute, attribute_text, declared_attributes
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.parallel import ParallelAxis, broadcast_axes, unmixed_axes
from mxdc.ops.base.scope import OpError, Scope, ShapeScope

BoundCall: TypeAlias = Callable[[], object]
# A domain is: integers in a range; above 0; between -1 and 1; above 1; ascending along the last axis; or symmetric.
Domain: TypeAlias = range | Literal["positive", "unit", "above-one", "rising", "positive-definite"]
SomeOp = TypeVar("SomeOp", bound="Op")

REGISTERED: dict[str, type[Op]] = {}  # by name and by alias; `registry` loads the modules that fill it
BUILT_IN: dict[str, type[Op]] = {}  # the same without users' classes

_ROLES: dict[str, Role] = {
    "weight": "weight", "bias": "weight", "gamma": "weight", "beta": "weight", "parameters": "weight",
    "moving_mean": "aux", "moving_var": "aux", "moving_avg": "aux", "label": "label",
}  # fmt: skip


def _register(cls: type[Op]) -> None:
    """A user's class replaces our operator of its name, under all its spellings, whichever of them loads first."""
    if not cls.is_built_in:
        replaced = [name for name, old in REGISTERED.copy().items() if old.name == cls.name]
        REGISTERED.update(dict.fromkeys((cls.name, *cls.aliases, *replaced), cls))
        return
    BUILT_IN.update(dict.fromkeys((cls.name, *cls.aliases), cls))
    owner = REGISTERED.setdefault(cls.name, cls)
    for alias in cls.aliases:
        REGISTERED.setdefault(alias, owner)


def in_order(calls: Sequence[BoundCall]) -> BoundCall:
    if len(calls) == 1:
        return calls[0]

    def call_all() -> None:
        for call in calls:
            call()

    return call_all


def numbered_outputs(count: int) -> list[str]:
    return [f"output{index}" for index in range(count)] if count > 1 else ["output"]


def role_of_slot(name: str) -> Role:
    return _ROLES.get(name, "input")


class Op:
    """An operator with its attributes parsed. Instances are shared between nodes and never change after `prepare`.

    `class Name(Op, name="Name", aliases=[...])` registers an operator; a class without `name` is a shared base.
    Annotated class variables are attributes (see `attributes`). Plain ones set the traits below, and `prepare`
    sets those that depend on attributes.
    """

    name: ClassVar[str]
    aliases: ClassVar[Sequence[str]] = ()
    internal: ClassVar[bool] = False  # made by our own passes; `mxdc ops` does not list it
    is_variable: ClassVar[bool] = False
    is_built_in: ClassVar[bool] = True  # not a user's class

    # The signature. Names such as `weight`, `moving_mean` and `label` also give a variable its role.
    inputs: list[str] = ["data"]
    variadic: bool = False  # any number of inputs, named arg0, arg1...
    outputs: list[str] = ["output"]
    hidden_outputs: int = 0  # trailing outputs that only the gradient uses
    entry_names: list[str] = []  # whole names for the outputs, where they are not NODE_OUTPUT
    hints: list[str] = []  # accepted keys that cannot change a result (`cudnn_off`, `workspace`, `ctx`)
    own_dtype: list[str] = []  # inputs whose dtype need not be that of the others (indices, masks)

    # The forward pass.
    unread: list[str] = []  # inputs whose shape and dtype are all that the kernel needs; it gets an `Unread`
    view: bool = False  # the output is the first input's bytes under another shape
    inplace: list[tuple[int, int]] = []  # (input, output) pairs that may share a buffer
    rearranges: bool = False  # moves values without computing, so their role and valid range carry through
    pointwise: bool = False  # each output element depends only on the matching input elements
    per_sample: list[str] = []  # inputs whose first axis, like that of every output, holds independent samples
    steady: bool = False  # rounding noise in the inputs stays small in the outputs: no step, choice or pole
    widens: bool = True  # float16 inputs reach the kernel as float32
    modal: bool = False  # reads `self.training`
    random: bool = False  # draws from `context.rng(self.stream)`
    data_dependent: bool = False  # an output's shape depends on the inputs' values
    makes_sparse: bool = False  # an output or a gradient may be sparse although every input is dense
    in_int8: bool = False  # it reads or writes quantized values, which travel with their ranges
    refusal: str | None = None  # why it can be inferred and drawn but not run

    # These say what rewrites may do with it. Passes ask the traits or the class, never the name.
    idle_in_prediction: bool = False  # its output is its first input, which only training treats otherwise
    has_tuned_form: bool = False  # its multiply-adds count towards rewriting the graph for speed
    shares_work: bool = False  # its tuned kernel shares its work among threads
    lays_out_weights: bool = False  # it need run only once if its inputs never change

    # The backward pass. "body": `gradient` computes it, if there is one. "zero": constant almost everywhere.
    # "identity": every input gets the incoming entry itself. "loss": `gradient` needs no incoming gradient.
    gradient_kind: Literal["body", "zero", "identity", "loss"] = "body"
    # The forward values that `gradient` reads: input or output names, or "inputs" for all inputs.
    keeps: list[str] = []
    keeps_for: dict[str, list[str]] = {}  # optionally, the fewer that one input's gradient reads
    no_gradient: list[str] = []  # inputs that get none (indices, lengths), besides `unread` ones and auxiliary states
    by_definition: bool = False  # the gradient is not the derivative, on purpose
    gradient_inplace: bool = False  # the first input's gradient may overwrite the incoming one
    backward_name: str | None = None  # MXNet's name, where it is not `_backward_NAME`

    # Set for each instance.
    spelling: str = ""  # the name as the file has it
    text: Mapping[str, str] = {}  # all attributes as the file has them, so that saving loses nothing
    dialect: Dialect = CLASSIC
    subgraphs: tuple[Graph, ...] = ()
    training: bool = False
    stream: int = 0

    def __init_subclass__(cls, name: str | None = None, aliases: Sequence[str] = (), internal: bool = False) -> None:
        cls.is_built_in = cls.__module__.startswith("mxdc.ops.")
        if not cls.is_built_in:
            contract.check_class(cls, Op)
        if name is not None:
            cls.name = name
            cls.aliases = tuple(aliases)
            cls.internal = internal
            _register(cls)

    def __init__(
        self,
        text: Mapping[str, str],
        arity: int | None = None,
        dialect: Dialect = CLASSIC,
        spelling: str | None = None,
        subgraphs: tuple[Graph, ...] = (),
    ) -> None:
        self.text = text
        self.dialect = dialect
        self.spelling = spelling or self.name
        self.subgraphs = subgraphs
        for key, attribute in self.attributes().items():
            if key in text:
                try:
                    setattr(self, key, attribute.parse(text[key]))
                except (ValueError, OverflowError):
                    raise OpError(
                        f"its attribute `{key}` is {text[key]!r:.80}, but must be {attribute.expects}"
                    ) from None
            elif attribute.default is REQUIRED:
                raise OpError(f"it lacks the required attribute `{key}` ({attribute.expects})")
            else:
                setattr(self, key, attribute.default)
        if self.variadic:
            self._count_inputs(arity)
        self.arity = arity  # the node's input count, if known; only `prepare` reads it
        self.prepare()
        if not self.is_built_in:
            contract.check_instance(self, Op)

    def _count_inputs(self, arity: int | None) -> None:
        declared = self.text.get("num_args", "").strip()
        if arity is None:
            arity = int(declared) if declared.isdecimal() else 0
        elif declared and declared != str(arity):
            raise OpError(f"it has {counted(arity, 'input')}, but its attribute `num_args` is {declared!r:.80}")
        if arity < 1:
            raise OpError("it needs at least one input")
        self.inputs = [f"arg{index}" for index in range(arity)]

    @classmethod
    def of(cls: type[SomeOp], dialect: Dialect = CLASSIC, /, **attributes: object) -> SomeOp:
        """An instance from Python values: `FullyConnected.of(num_hidden=10)`."""
        return cls({key: attribute_text(value) for key, value in attributes.items()}, None, dialect)

    @classmethod
    def attributes(cls) -> dict[str, Attribute]:
        return declared_attributes(cast(type, cls), Op)

    def unknown_keys(self) -> list[str]:
        known = self.attributes()
        return [
            key
            for key in self.text
            if key not in known
            and key not in self.hints
            and not key.startswith("__")
            and not (key == "op_type" and self.is_custom)
            and not (key == "num_args" and self.variadic)
        ]

    @property
    def is_custom(self) -> bool:
        """Whether files write it as `Custom`, with its own name in `op_type`."""
        return self.name.startswith("Custom:")

    @property
    def visible_outputs(self) -> int:
        return len(self.outputs) - self.hidden_outputs

    def in_mode(self: SomeOp, training: bool, stream: int) -> SomeOp:
        if not (self.random or (self.modal and training != self.training)):
            return self
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, training=training, stream=stream)
        twin.mode_changed()
        return twin

    def with_text(self, changes: Mapping[str, str], arity: int | None = None) -> Op:
        """This operator with some attributes changed, and with `arity` inputs if their number changes."""
        arity = len(self.inputs) if arity is None else arity
        return type(self)({**self.text, **changes}, arity, self.dialect, self.spelling, self.subgraphs)

    def __repr__(self) -> str:
        return f"{self.spelling}({', '.join(f'{key}={value}' for key, value in self.text.items())})"

    # ---- Attributes

    def prepare(self) -> None:
        """Check and normalise the attributes, and set the traits that depend on them. Raise `OpError`."""

    def mode_changed(self) -> None:
        """Set the traits that depend on `training`. The number of outputs must stay."""

    def roles(self) -> Sequence[Role]:
        return list(map(role_of_slot, self.inputs))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        """Return the valid values of the inputs that restrict them. Random inputs are drawn from these."""
        return {}

    # ---- Inference. Rules never touch numpy, and must accept dimensions that are UNKNOWN.

    def infer_shape(self, s: ShapeScope) -> None:
        """Override this where shapes also flow back to inputs; otherwise `output_shape` is enough."""
        if None not in s.inputs:
            result = self.output_shape(*s.inputs)
            for index, shape in enumerate(result if isinstance(result, list) else [result]):
                s.output(shape, index)

    def output_shape(self, *shapes: Any, **_: Any) -> Shape | list[Shape] | None:
        """The output's shape, or a list for several outputs, from inputs of known rank."""
        raise NotImplementedError

    def mixed_axes(self, rank: int) -> Sequence[int] | None:
        """The only axes of the first input along which values are combined or moved, or None if that is unknown."""
        return None

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis] | None:
        """The axes along which slices are computed independently, or None if that is unknown.

        A batch is split only along such axes. By default they follow from `pointwise`, `per_sample` or `mixed_axes`.
        """
        if self.pointwise:
            return broadcast_axes(*inputs, *outputs)
        if self.per_sample:
            return [(*(0 if name in self.per_sample else None for name in self.inputs), *[0] * len(outputs))]
        mixed = self.mixed_axes(len(inputs[0])) if inputs else None
        return None if mixed is None else unmixed_axes(mixed, inputs, outputs)

    def infer_dtype(self, s: Scope[str]) -> None:
        """By default all inputs, except those in `own_dtype`, and all outputs have one dtype."""
        s.same(self.sharing_dtype())

    def sharing_dtype(self) -> list[int]:
        return [index for index, name in enumerate(self.inputs) if name not in self.own_dtype]

    def infer_storage(self, s: Scope[str]) -> None:
        """Called if an input is sparse, or with `makes_sparse`. Set the outputs if `compute_sparse` covers this mix."""

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Products that are summed, as in convolutions and matrix products. Elementwise work counts as none."""
        return 0

    def most_steps(self, inputs: Sequence[Shape | None]) -> int:
        """How often a subgraph can run in one call."""
        return 1

    # ---- Kernels. They never change their inputs.

    def compute(self, *inputs: Any, **_: Any) -> Array:
        """The plain kernel: an array of the inferred shape and dtype, or a tuple of them. 0-d may stand for (1,)."""
        raise NotImplementedError

    def compute_sparse(self, *inputs: Any, **_: Any) -> Array:
        """The kernel for the mixes that `infer_storage` accepts."""
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        """Override this instead of `compute` to draw random numbers, run subgraphs or skip unwanted outputs."""
        return self.compute(*inputs)

    def evaluate_sparse(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        return self.compute_sparse(*inputs)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        """A tuned kernel: a call that overwrites `out`, or None to leave the case to the plain one.

        All arrays are dense, C-contiguous and not float16; an unwanted output is None. The call may be made many
        times, with other contents in `inputs` each time, so read values in the call and not here.
        """
        return None

    def reads(self, wanted: Sequence[bool]) -> Sequence[bool] | None:
        """Tell for each input whether these outputs need its values. None means that all are needed."""
        return [name not in self.unread for name in self.inputs] if self.unread else None

    def new_states(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Mapping[int, Array]:
        """By input, the auxiliary states after this training step. `outputs[0]` may have overwritten `inputs[0]`."""
        return {}

    def state_momentum(self) -> float:
        """The share of the old states that `new_states` keeps."""
        return 1.0

    @property
    def updates_states(self) -> bool:
        return self.training and type(self).new_states is not Op.new_states

    # ---- Gradients

    def gradient(self, g: Given) -> Array:
        """The gradient of the only input, or a tuple with one for each input (None, or left off, for zero).

        Write it in plain numpy without assigning into arrays, and it can be traced into nodes, which gives the
        next derivative. `context.invoke` applies another operator as a single step.
        """
        raise NotImplementedError

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        """A tuned kernel for `gradient`, under the rules of `bind`."""
        return None

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        """As `infer_storage`, for `sparse_gradient`: set the storage type of each input's gradient, or of none."""

    def sparse_gradient(self, g: Given) -> Array:
        raise NotImplementedError

    @property
    def spelled_as_custom(self) -> bool:
        """Whether a file has it as MXNet's `Custom`, which hands every attribute to a user's class."""
        return self.spelling in ("Custom", "_npi_Custom")

    def as_derivative(self) -> Op:
        """Return a variant with the true derivative where this one's gradient is a convention, for `verify`."""
        return self

    def differentiable_inputs(self) -> list[bool]:
        excluded_roles = ("aux", "label") if self.gradient_kind == "loss" else ("aux",)
        excluded = {*self.no_gradient, *self.unread}
        return [
            name not in excluded and role not in excluded_roles
            for name, role in zip(self.inputs, self.roles(), strict=True)
        ]

    @property
    def has_gradient(self) -> bool:
        return self.gradient_kind in ("zero", "identity") or type(self).gradient is not Op.gradient
