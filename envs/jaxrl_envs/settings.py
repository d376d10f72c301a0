"""Settings, each declared once with its type, default, range and help.

A setting is either a `number`, which is traced, or `fixed`, which shapes the program. A
`Settings` object is a pytree whose leaves are its numbers, so `jit` does not recompile for new
values and `vmap` sweeps them.
"""

import functools
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args, get_origin

import jax
import numpy as np
import pydantic

from jaxrl_envs.errors import UsageError, unknown

INT32_MAX = 2**31 - 1
FLOAT32_MAX = float(np.finfo(np.float32).max)


def fixed(default: Any, help: str, **limits: Any) -> Any:
    """A setting that shapes the program. `limits` are pydantic's: `ge`, `gt`, `le`, `lt`."""
    return pydantic.Field(default, description=help, **limits)


def count(default: int, help: str, ge: int = 1, le: int = INT32_MAX) -> Any:
    """A fixed setting that is a size."""
    return fixed(default, help, ge=ge, le=le)


def number(default: float, help: str, **limits: Any) -> Any:
    """A setting that is traced: inside compiled code it is a float32 or int32 array."""
    return fixed(default, help, json_schema_extra={"traced": True}, **limits)


class Settings(pydantic.BaseModel):
    """An immutable, validated group of settings; the base of environments and agents."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        validate_default=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        for name in values.keys() - fields.keys():
            raise unknown("setting", name, self.names())
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise UsageError(_explain(error.errors()[0])) from None

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _fits_its_type(cls, given: Any, parse: Any, field: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[field.field_name or ""].annotation
        is_choice = isinstance(given, str) and get_origin(annotation) is Literal
        value = parse(given.lower() if is_choice and given not in get_args(annotation) else given)
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError("input should be a number")
        if field.field_name in _traced(cls) and isinstance(value, int | float):
            limit = INT32_MAX if isinstance(value, int) else FLOAT32_MAX
            if abs(value) > limit:
                raise ValueError(f"input should fit in 32 bits, at most {limit:.4g}")
        return value

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))

    @classmethod
    def names(cls) -> list[str]:
        """The settings that a user can give."""
        return [name for name, field in cls.model_fields.items() if not field.exclude]

    def values(self) -> dict[str, Any]:
        """Every setting that a user can give, by name."""
        return {name: getattr(self, name) for name in self.names()}

    def fixed_values(self) -> dict[str, Any]:
        """The settings that are never traced."""
        return dict(_flatten(self)[1])

    def replace(self, **values: Any) -> Self:
        """A copy with some settings changed. Nothing is validated, so values may be traced."""
        for name in values.keys() - type(self).model_fields.keys():
            raise unknown("setting", name, self.names())
        return self.model_copy(update=values)


@functools.cache
def _traced(cls: type[Settings]) -> tuple[str, ...]:
    """The fields that hold numbers, directly or inside other settings."""
    return tuple(
        name
        for name, field in cls.model_fields.items()
        if field.json_schema_extra == {"traced": True}
        or (isinstance(field.annotation, type) and issubclass(field.annotation, Settings))
    )


def _flatten(settings: Settings) -> tuple[list[tuple[Any, Any]], tuple[tuple[str, Any], ...]]:
    cls = type(settings)
    traced = _traced(cls)
    numbers = [(jax.tree_util.GetAttrKey(name), getattr(settings, name)) for name in traced]
    rest = tuple((name, getattr(settings, name)) for name in cls.model_fields if name not in traced)
    return numbers, rest


def _unflatten(cls: type[Settings], rest: Any, numbers: Iterable[Any]) -> Settings:
    return cls.model_construct(**dict(rest), **dict(zip(_traced(cls), numbers, strict=True)))


def _explain(error: Mapping[str, Any]) -> str:
    reason = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:
        return str(reason)
    if error["type"] == "tuple_type":
        reason = "input should be a list, such as [64,64]"
    return f"{error['loc'][0]} = {reprlib.repr(error['input'])}: {reason[0].lower()}{reason[1:]}."
