"""Settings, each declared once with its type, default, range and help.

A setting is either a `number`, which is traced, or `fixed`, which shapes the program. A
`Settings` object is a pytree whose leaves are its numbers, so `jit` does not recompile for new
values and `vmap` sweeps them.
"""

import functools
import reprlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args, get_origin

import jax
import numpy as np
import pydantic
from pydantic.fields import FieldInfo

from jaxrl_envs.errors import UsageError, unknown

INT32_MAX = 2**31 - 1
FLOAT32_MAX = float(np.finfo(np.float32).max)


def fixed(default: Any, help: str, **limits: Any) -> Any:
    """Declare a setting that shapes the program. `limits` are `ge`, `gt`, `le` and `lt`."""
    return pydantic.Field(default, description=help, **limits)


def count(default: int, help: str, ge: int = 1, le: int = INT32_MAX) -> Any:
    """Declare a `fixed` setting that is a size, with its default, help and range."""
    return fixed(default, help, ge=ge, le=le)


def number(default: float, help: str, **limits: Any) -> Any:
    """Declare a setting that is traced: inside compiled code it is a float32 or int32 array."""
    return fixed(default, help, json_schema_extra={"traced": True}, **limits)


def group() -> Any:
    """A field that holds other `Settings`, which are given and listed as if they were its owner's.

    That is how agents share settings without sharing a base class.
    """
    return pydantic.Field(None, json_schema_extra={"group": True})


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
        cls = type(self)
        for name in values.keys() - _declarations(cls).keys():
            raise unknown("setting", name, self.names())
        for name, kind in _groups(cls).items():
            values[name] = kind(**_taken(values, kind))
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
        for holder, kind in _groups(cls).items():
            for name in cls.model_fields.keys() & kind.names():
                raise UsageError(f"{cls.__name__} declares {name}, which its {holder} has already.")
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))

    if not TYPE_CHECKING:  # our own code names the group, and keeps its checks

        def __getattr__(self, name: str) -> Any:
            for holder, kind in _groups(type(self)).items():
                if name in _declarations(kind):
                    return getattr(getattr(self, holder), name)
            return super().__getattr__(name)

    @classmethod
    def declarations(cls) -> dict[str, FieldInfo]:
        """The settings that a user can give, each with its default, range and help."""
        return {name: field for name, field in _declarations(cls).items() if not field.exclude}

    @classmethod
    def names(cls) -> list[str]:
        """The names of the settings that a user can give."""
        return list(cls.declarations())

    @classmethod
    def number_names(cls) -> list[str]:
        """The settings that may be traced."""
        return [name for name, field in cls.declarations().items() if _is(field, "traced")]

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """A value for one setting, within that setting's own type and range."""
        field = cls.declarations()[name]
        limited: Any = Annotated[field.annotation, name, *field.metadata]
        try:
            return pydantic.TypeAdapter(limited, config={"allow_inf_nan": False}).validate_python(
                value
            )
        except pydantic.ValidationError as error:
            raise UsageError(_explain(error.errors()[0] | {"loc": (name,)})) from None

    def values(self) -> dict[str, Any]:
        """Every setting that a user can give, by name."""
        return {name: getattr(self, name) for name in self.names()}

    def given_values(self) -> dict[str, Any]:
        """The settings that were not left at their defaults."""
        given = {k: v for k, v in self.values().items() if k in self.model_fields_set}
        for holder in _groups(type(self)):
            given |= getattr(self, holder).given_values()
        return given

    def fixed_values(self) -> dict[str, Any]:
        """The settings that are never traced."""
        return dict(_flatten(self)[1])

    def replace(self, **values: Any) -> Self:
        """A copy with some settings changed. Nothing is validated, so values may be traced."""
        for name in values.keys() - _declarations(type(self)).keys():
            raise unknown("setting", name, self.names())
        for name, kind in _groups(type(self)).items():
            values[name] = getattr(self, name).replace(**_taken(values, kind))
        return self.model_copy(update=values)


def _is(field: FieldInfo, mark: str) -> bool:
    return field.json_schema_extra == {mark: True}


@functools.cache
def _groups(cls: type[Settings]) -> dict[str, Any]:
    return {name: each.annotation for name, each in cls.model_fields.items() if _is(each, "group")}


@functools.cache
def _declarations(cls: type[Settings]) -> dict[str, FieldInfo]:
    """Every field, with those of a group in its place."""
    flat: dict[str, FieldInfo] = {}
    for name, field in cls.model_fields.items():
        flat |= _declarations(_groups(cls)[name]) if name in _groups(cls) else {name: field}
    return flat


def _taken(values: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """The values that belong to a group, which leave `values`."""
    return {name: values.pop(name) for name in _declarations(kind) if name in values}


@functools.cache
def _traced(cls: type[Settings]) -> tuple[str, ...]:
    """The fields that hold numbers, directly or inside other settings."""
    return tuple(
        name
        for name, field in cls.model_fields.items()
        if _is(field, "traced")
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
