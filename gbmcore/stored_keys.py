"""Dataclasses with explicit stored keys, so that renaming an attribute never changes a file.

Values are validated by pydantic's core. Importing `pydantic.BaseModel` would add four times as much to the
start of every command. `Annotated[float, {"ge": 0}]` adds pydantic's constraints to a field.
"""

from dataclasses import field, fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin


def store_as(key: str, *default: object, may_be_absent: bool = False) -> Any:
    """Declare a dataclass field that is stored under `key`, with an optional default for new instances.

    With `may_be_absent`, a record that was stored before the field existed gets that default too.
    """
    metadata = {"key": key, "may_be_absent": may_be_absent}
    return field(default=default[0], metadata=metadata) if default else field(metadata=metadata)


def convert_to_stored(value: Any) -> Any:
    """Return a dataclass, or a tuple of them, as JSON-compatible values under their stored keys."""
    if isinstance(value, tuple):
        return [convert_to_stored(item) for item in value]
    if not is_dataclass(value):
        return value
    return {each.metadata["key"]: convert_to_stored(getattr(value, each.name)) for each in fields(value)}


def parse_stored[T](record_type: type[T], values: object) -> T:
    """Return `values` as a `record_type`, or raise ValueError."""
    return _create_validator(record_type).validate_python(values)  # type: ignore[arg-type]


@cache
def _create_validator(record_type: type) -> Any:
    from pydantic_core import SchemaValidator

    return SchemaValidator(_create_schema(record_type))


def _create_schema(annotation: Any) -> Any:
    from pydantic_core import core_schema

    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, type) and is_dataclass(annotation):
        field_schemas = {
            each.name: core_schema.typed_dict_field(
                _create_schema(each.type),
                validation_alias=each.metadata["key"],
                required=not each.metadata["may_be_absent"],
            )
            for each in fields(annotation)
        }
        return core_schema.no_info_after_validator_function(
            lambda values: annotation(**values), core_schema.typed_dict_schema(field_schemas)
        )
    if origin is Annotated:
        return _create_schema(arguments[0]) | arguments[1]
    if origin is Literal:
        return core_schema.literal_schema(list(arguments))
    if origin is tuple:
        return core_schema.tuple_variable_schema(_create_schema(arguments[0]))
    if origin is Union and arguments[1:] == (NoneType,):
        return core_schema.nullable_schema(_create_schema(arguments[0]))
    return {
        float: core_schema.float_schema(allow_inf_nan=False),
        int: core_schema.int_schema(),
        bool: core_schema.bool_schema(),
        str: core_schema.str_schema(),
    }[annotation]
