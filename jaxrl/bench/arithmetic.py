"""How much a traced program must multiply and move. XLA's own count ignores the loops' lengths."""

import math
from typing import Any, NamedTuple

import jax
import jax.extend.core

_PRODUCTS = ("dot_general", "conv_general_dilated")
_READS = ("gather", "dynamic_slice")
_WRITES = {"dynamic_update_slice": 1, "scatter": 2, "scatter-add": 2}  # which operand is written


class Load(NamedTuple):
    flops: float = 0  # of matrix products and convolutions
    bytes: float = 0

    def times(self, count: float) -> "Load":
        return Load(self.flops * count, self.bytes * count)


def load_of(jaxpr: Any) -> Load:
    """A lower bound: element-wise work is taken to fuse, and a loop of unknown length to run once.

    The bytes are the products' operands and results, what is gathered or scattered, and what each
    pass of a scan takes and gives, less the arrays that it changes in place.
    """
    return Load(*map(sum, zip(Load(), *map(_of_equation, jaxpr.eqns), strict=True)))


def _of_equation(equation: Any) -> Load:
    name, inner = equation.primitive.name, list(jax.extend.core.jaxprs_in_params(equation.params))
    if name in _PRODUCTS:
        flops = 2 * _terms(equation) * equation.outvars[0].aval.size
        return Load(flops, _bytes(*equation.invars, *equation.outvars))
    if name in _READS:
        return Load(0, 2 * _bytes(*equation.outvars))
    if name in _WRITES:
        return Load(0, 2 * _bytes(equation.invars[_WRITES[name]]))
    if name == "scan":
        body: Any = inner[0]
        flops, moved = load_of(body)
        in_place = _written(body)
        given = (x for x in body.outvars if (x.aval.shape, x.aval.dtype) not in in_place)
        return Load(flops, moved + 2 * _bytes(*given)).times(equation.params["length"])
    if platforms := equation.params.get("branches_platforms"):  # of `platform_dependent`
        here = jax.default_backend()
        return load_of(inner[next(i for i, x in enumerate(platforms) if x is None or here in x)])
    return max(map(load_of, inner), default=Load())  # a branch, or a loop's body and not its test


def _terms(product: Any) -> float:
    """How many are summed for each element of the result."""
    left, right = (operand.aval for operand in product.invars)
    axes = product.params["dimension_numbers"]
    if product.primitive.name == "dot_general":
        return math.prod(left.shape[axis] for axis in axes[0][0])
    # A gradient's convolution is padded and dilated with zeros, which are no work.
    terms = right.size // right.shape[axes.rhs_spec[0]]
    inputs, outputs = (
        math.prod(array.shape[axis] for axis in spec[2:])
        for array, spec in ((left, axes.lhs_spec), (product.outvars[0].aval, axes.out_spec))
    )
    return terms * min(1, inputs / outputs)


def _written(jaxpr: Any) -> set[Any]:
    found = set()
    for equation in jaxpr.eqns:
        if equation.primitive.name in _WRITES:
            found.add((equation.outvars[0].aval.shape, equation.outvars[0].aval.dtype))
        found.update(*map(_written, jax.extend.core.jaxprs_in_params(equation.params)))
    return found


def _bytes(*variables: Any) -> int:
    return sum(each.aval.size * each.aval.dtype.itemsize for each in variables)
