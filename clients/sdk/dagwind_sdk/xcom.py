"""XComs are JSON, with a closed list of tagged types. Stored data never names code to load."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

XCOM_RETURN_KEY = "return_value"
#: The size, in bytes, above which some providers refuse to return a file as an XCom.
MAX_XCOM_SIZE = 49344
TAG = "__dagwind__"


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {TAG: kind, "value": value}


def _encode_scalar(value: str | float) -> Any:
    if isinstance(value, Enum):
        return encode(value.value)
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # Refuses lone surrogates, which are not text.
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"an XCom cannot hold {value}, which JSON lacks; use None")
    elif not -(2**63) <= value < 2**64:
        raise ValueError("an XCom cannot hold an integer of more than 64 bits; use text or a Decimal")
    return value


def _encode_rare(value: Any) -> Any:
    import base64
    import decimal

    if isinstance(value, bytes | bytearray):
        return _tagged("bytes", base64.b64encode(value).decode())
    if isinstance(value, decimal.Decimal):
        return _tagged("decimal", str(value))
    if isinstance(value, Enum):
        return encode(value.value)
    if "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic):
        return encode(value.item())
    raise TypeError(
        f"an XCom cannot hold a {type(value).__module__}.{type(value).__qualname__}; it takes JSON values, dates, "
        "times, timedelta, Decimal, bytes, tuple and set. Convert it, or store it elsewhere and pass on its address"
    )


def encode(value: Any) -> Any:
    # Long lists are mostly of these.
    if value is None or type(value) is int and abs(value) < 2**63 or type(value) is str and value.isascii():
        return value
    if isinstance(value, str | int | float):
        return _encode_scalar(value)
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        fields = {_encode_scalar(str(key)): encode(item) for key, item in value.items()}
        return _tagged("dict", list(fields.items())) if TAG in fields else fields
    for collection in (tuple, set, frozenset):
        if isinstance(value, collection):
            return _tagged(collection.__name__, [encode(item) for item in value])
    for moment in (datetime, date, time):
        if isinstance(value, moment):
            return _tagged(moment.__name__, value.isoformat())
    if isinstance(value, timedelta):
        return _tagged("timedelta", value.total_seconds())
    return _encode_rare(value)


def _datetime(text: str) -> datetime:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if moment.tzinfo is None:
        return moment
    import pendulum

    return pendulum.instance(moment)


def _decimal(text: str) -> Any:
    import decimal

    return decimal.Decimal(text)


def _bytes(text: str) -> bytes:
    import base64

    return base64.b64decode(text)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "datetime": _datetime,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda seconds: timedelta(seconds=seconds),
    "decimal": _decimal,
    "bytes": _bytes,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.get(TAG)
    if isinstance(kind, str) and kind in _DECODERS and "value" in value:
        return _DECODERS[kind](decode(value["value"]))
    return {key: decode(item) for key, item in value.items()}
