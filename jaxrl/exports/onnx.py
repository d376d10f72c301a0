"""A policy as an ONNX model, translated from its jaxpr one primitive at a time."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxrl.exports.stablehlo import function
from jaxrl.storage import Policy
from jaxrl_envs import UsageError
from jaxrl_envs.spaces import parts

_OPSET, _IR_VERSION = 18, 8

_SAME = {
    **{name: name.capitalize() for name in ("add", "sub", "mul", "div", "neg", "abs", "max")},
    **{name: name.capitalize() for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf")},
    **{name: name.capitalize() for name in ("and", "or", "not", "sign", "floor", "pow", "min")},
    **dict.fromkeys(("stop_gradient", "copy", "copy_p"), "Identity"),
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def serialise(policy: Policy, takes_legal: bool) -> bytes:
    act, inputs = function(policy, takes_legal)
    traced = jax.make_jaxpr(act)(*inputs.values())
    names = [f"observations{name}" for name in parts(policy.input_space)] + [*inputs][1:]
    graph = _Graph(traced.in_avals[0].shape[0], names[0])
    outputs = dict(zip(["actions", "next_memory"], graph.call(traced, names), strict=False))
    graph.nodes += [helper.make_node("Identity", [x], [name]) for name, x in outputs.items()]
    graph.keep_only_what_makes(*outputs)
    types = [
        helper.make_tensor_value_info(name, _type(value.dtype), ["batch", *value.shape[1:]])
        for name, value in zip([*names, *outputs], traced.in_avals + traced.out_avals, strict=True)
    ]
    given, results = types[: len(names)], types[len(names) :]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", given, results, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jaxrl",
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


class _Graph:
    """Values are names. The method `on_NAME` translates the primitive NAME."""

    def __init__(self, batch: Any, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._batch, self._first_input = batch, first_input
        self._names = (f"v{index}" for index in itertools.count())

    def node(self, kind: str, *operands: str, **attributes: Any) -> str:
        self.nodes.append(
            helper.make_node(kind, operands, [name := next(self._names)], **attributes)
        )
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), next(self._names)))
        return self.constants[-1].name

    def keep_only_what_makes(self, *outputs: str) -> None:
        needed = {*outputs}
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        self.nodes = [node for node in self.nodes if node.output[0] in needed]
        self.constants = [constant for constant in self.constants if constant.name in needed]

    def shape(self, sizes: Sequence[Any]) -> str:
        """Each size is a number, or a multiple of the batch's."""
        per_row = [0 if isinstance(size, int) else int(size // self._batch) for size in sizes]
        fixed = self.constant([size if isinstance(size, int) else 0 for size in sizes])
        if not any(per_row):
            return fixed
        rows = self.node("Shape", self._first_input, end=1)
        return self.node("Add", fixed, self.node("Mul", rows, self.constant(per_row)))

    def call(self, closed: Any, arguments: Sequence[str]) -> list[str]:
        jaxpr = closed.jaxpr
        constants = [
            self.constant(c, _dtype(v)) for v, c in zip(jaxpr.constvars, closed.consts, strict=True)
        ]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> str:
            if isinstance(variable, jax.extend.core.Literal):
                return self.constant(variable.val, _dtype(variable))
            return values[variable]

        for equation in jaxpr.eqns:
            results = self._translate(equation, [read(variable) for variable in equation.invars])
            results = [results] if isinstance(results, str) else results
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _translate(self, equation: Any, operands: list[str]) -> Any:
        name, params = equation.primitive.name, equation.params
        if name in _SAME:
            return self.node(_SAME[name], *operands)
        if name in _REDUCTIONS:
            axes = self.constant(params["axes"])
            return self.node(_REDUCTIONS[name], *operands, axes, keepdims=0, noop_with_empty_axes=1)
        if name in ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
            return self.call(params.get("jaxpr") or params["call_jaxpr"], operands)
        if name in ("reshape", "squeeze"):
            return self.node("Reshape", operands[0], self.shape(_output(equation).shape))
        if translate := getattr(self, f"on_{name}", None):
            return translate(equation, *operands)
        raise _unsupported(name)

    def on_convert_element_type(self, equation: Any, x: str) -> str:
        return self.node("Cast", x, to=_type(_output(equation).dtype))

    def on_broadcast_in_dim(self, equation: Any, x: str) -> str:
        shape, kept = _output(equation).shape, equation.params["broadcast_dimensions"]
        if added := [axis for axis in range(len(shape)) if axis not in kept]:
            x = self.node("Unsqueeze", x, self.constant(added))
        return self.node("Expand", x, self.shape(shape))

    def on_transpose(self, equation: Any, x: str) -> str:
        return self.node("Transpose", x, perm=equation.params["permutation"])

    def on_concatenate(self, equation: Any, *pieces: str) -> str:
        return self.node("Concat", *pieces, axis=equation.params["dimension"])

    def on_slice(self, equation: Any, x: str) -> str:
        starts, stops, strides = (
            equation.params[k] for k in ("start_indices", "limit_indices", "strides")
        )
        axes, steps = self.constant(range(len(starts))), self.constant(strides or [1] * len(starts))
        return self.node("Slice", x, self.shape(starts), self.shape(stops), axes, steps)

    def on_iota(self, equation: Any) -> str:
        shape, axis = _output(equation).shape, equation.params["dimension"]
        counting = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
        return self.node(
            "Expand", self.constant(counting, _output(equation).dtype), self.shape(shape)
        )

    def on_split(self, equation: Any, x: str) -> list[str]:
        ends, axis = np.cumsum([0, *equation.params["sizes"]]), [equation.params["axis"]]
        stretches = ([[start], [stop], axis] for start, stop in itertools.pairwise(ends))
        return [self.node("Slice", x, *map(self.constant, stretch)) for stretch in stretches]

    def on_rem(self, equation: Any, x: str, divisor: str) -> str:
        return self.node("Mod", x, divisor, fmod=1)

    def on_rsqrt(self, equation: Any, x: str) -> str:
        return self.node("Reciprocal", self.node("Sqrt", x))

    def on_square(self, equation: Any, x: str) -> str:
        return self.node("Mul", x, x)

    def on_integer_pow(self, equation: Any, x: str) -> str:
        return self.node("Pow", x, self.constant(equation.params["y"], _output(equation).dtype))

    def on_expm1(self, equation: Any, x: str) -> str:
        return self.node("Sub", self.node("Exp", x), self.constant(1, _output(equation).dtype))

    def on_log1p(self, equation: Any, x: str) -> str:
        return self.node("Log", self.node("Add", x, self.constant(1, _output(equation).dtype)))

    def on_select_n(self, equation: Any, condition: str, otherwise: str, chosen: str) -> str:
        return self.node("Where", condition, chosen, otherwise)

    def on_argmax(self, equation: Any, x: str) -> str:
        index = self.node("ArgMax", x, axis=equation.params["axes"][0], keepdims=0)
        return self.on_convert_element_type(equation, index)

    def on_dot_general(self, equation: Any, left: str, right: str) -> str:
        contracted, batched = equation.params["dimension_numbers"]
        first, second = equation.invars
        is_plain = tuple(map(tuple, contracted)) == ((first.aval.ndim - 1,), (0,))
        if second.aval.ndim != 2 or batched[0] or not is_plain:
            raise _unsupported("dot_general")
        return self.node("MatMul", left, right)

    def on_gather(self, equation: Any, table: str, indices: str) -> str:
        """A look-up of whole rows, or a slice, which JAX writes so when a size is symbolic."""
        numbers, shape = equation.params["dimension_numbers"], equation.invars[0].aval.shape
        sizes = tuple(equation.params["slice_sizes"])
        indices = self.node("Cast", indices, to=_type(np.int64))
        if tuple(numbers.collapsed_slice_dims) == (0,) and sizes == (1, *shape[1:]):
            return self.node("GatherND", table, indices)
        if equation.invars[1].aval.ndim != 1 or numbers.operand_batching_dims:
            raise _unsupported("gather")
        axes = numbers.start_index_map
        stops = self.node("Add", indices, self.shape([sizes[axis] for axis in axes]))
        part = self.node("Slice", table, indices, stops, self.constant(axes))
        part = self.node("Slice", part, self.constant([0] * len(sizes)), self.shape(sizes))
        return self.node("Reshape", part, self.shape(_output(equation).shape))

    def on_conv_general_dilated(self, equation: Any, x: str, kernel: str) -> str:
        params = equation.params
        images, kernels, outputs = params["dimension_numbers"]
        if set(params["lhs_dilation"]) != {1}:
            raise _unsupported("a transposed convolution")
        result = self.node(
            "Conv",
            self.node("Transpose", x, perm=images),
            self.node("Transpose", kernel, perm=kernels),
            strides=params["window_strides"],
            dilations=params["rhs_dilation"],
            pads=np.array(params["padding"]).T.ravel().tolist(),
            group=params["feature_group_count"],
        )
        return self.node("Transpose", result, perm=np.argsort(outputs).tolist())

    def on_dim_as_value(self, equation: Any) -> str:
        return self.on_convert_element_type(
            equation, self.node("Squeeze", self.shape([equation.params["dim"]]))
        )

    def on_platform_index(self, equation: Any) -> str:
        return ""

    def on_cond(self, equation: Any, index: str, *operands: str) -> list[str]:
        """Only `platform_dependent`, of which the default branch is taken."""
        platforms = equation.params.get("branches_platforms") or ()
        if None not in platforms:
            raise _unsupported("cond")
        return self.call(equation.params["branches"][platforms.index(None)], operands)


def _output(equation: Any) -> Any:
    return equation.outvars[0].aval


def _dtype(variable: Any) -> Any:
    return variable.aval.dtype


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _unsupported(operation: str) -> UsageError:
    return UsageError(
        f"The policy uses {operation} in a way that the ONNX export does not cover. The stablehlo "
        "format covers all of JAX."
    )
