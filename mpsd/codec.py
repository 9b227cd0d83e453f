"""Named tuples to JSON values and back, for every file and message of mpsd's own.

Decoding ignores unknown keys and fills missing ones from the defaults. So a format that only
gains keys, each with a default, opens in both older and newer releases.
"""

import json
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_hints = cache(get_type_hints)


def encode(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value.value if isinstance(value, Enum) else value


def decode(kind: type[T], value: object) -> T:
    """Rebuild a `kind` from what `encode` made of it. Raises ValueError if it does not fit."""
    try:
        return cast(T, _decode(kind, value))
    except TypeError as error:
        raise ValueError(str(error)) from None


def pack(value: Any) -> bytes:
    """One line of JSON, without its newline. The CDI hook searches this very spelling."""
    return json.dumps(encode(value)).encode()


def unpack(kind: type[T], data: bytes) -> T:
    """Raises ValueError, whatever the bytes."""
    try:
        return decode(kind, json.loads(data))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        (inner,) = (argument for argument in arguments if argument is not NoneType)
        return None if value is None else _decode(inner, value)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in _checked(list, value))
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in _checked(dict, value).items()}
    if hasattr(kind, "_fields"):
        hints = _hints(kind)
        known = hints.keys() & _checked(dict, value).keys()
        return kind(**{key: _decode(hints[key], value[key]) for key in known})
    if issubclass(kind, Enum):
        return kind(value)
    return float(value) if kind is float and type(value) is int else _checked(kind, value)


def _checked(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value
