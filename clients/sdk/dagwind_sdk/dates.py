"""`airflow.utils.timezone` and `days_ago`. Dates that reach the author's code are pendulum's."""

from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING, Any

from . import settings

if TYPE_CHECKING:
    import pendulum


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


def is_localized(value: dt.datetime) -> bool:
    return not is_naive(value)


def aware(value: Any) -> dt.datetime:
    """A moment with a zone, from a moment, a day or text. Unlike the rest, this seldom needs pendulum."""
    if isinstance(value, str):
        return parse(value)
    if not isinstance(value, dt.date):
        raise TypeError(f"{value!r} is not a date")
    moment = value if isinstance(value, dt.datetime) else dt.datetime(value.year, value.month, value.day)
    if is_localized(moment):
        return moment
    return moment.replace(tzinfo=dt.timezone.utc) if settings.timezone == "UTC" else make_aware(moment)


def parse_timezone(name: str | int) -> pendulum.Timezone | pendulum.FixedTimezone:
    import pendulum

    return pendulum.timezone(name)


def parse(string: str, timezone: Any = None, *, strict: bool = False) -> pendulum.DateTime:
    import pendulum

    parsed = pendulum.parse(string, tz=timezone or settings.timezone, strict=strict)
    if not isinstance(parsed, pendulum.DateTime):
        raise ValueError(f"{string!r} is not a moment")
    return parsed


def coerce_datetime(value: dt.datetime | None, tz: dt.tzinfo | None = None) -> pendulum.DateTime | None:
    import pendulum

    if value is None:
        return None
    return pendulum.instance(value if is_localized(value) else make_aware(value, tz))


def convert_to_utc(value: dt.datetime | None) -> pendulum.DateTime | None:
    moment = coerce_datetime(value)
    return moment and moment.in_timezone("UTC")


def make_aware(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_localized(value):
        raise ValueError(f"{value} has a time zone already")
    zone = timezone or parse_timezone(settings.timezone)
    # pytz zones give the right offset only through `localize`.
    localize = getattr(zone, "localize", None)
    return localize(value) if localize else value.replace(tzinfo=zone, fold=1)


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"{value} has no time zone")
    local = value.astimezone(timezone or parse_timezone(settings.timezone))
    return dt.datetime.combine(local.date(), local.time())


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    return aware(dt.datetime(*args, **kwargs))


def utcnow() -> dt.datetime:
    return dt.datetime.now(dt.timezone.utc)


def utc_epoch() -> dt.datetime:
    return dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)


def from_timestamp(timestamp: float, tz: Any = "UTC") -> pendulum.DateTime:
    import pendulum

    return pendulum.from_timestamp(timestamp, tz)


def days_ago(n: float, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> dt.datetime:
    return utcnow().replace(hour=hour, minute=minute, second=second, microsecond=microsecond) - dt.timedelta(days=n)


def duration(value: dt.timedelta | float) -> dt.timedelta:
    return value if isinstance(value, dt.timedelta) else dt.timedelta(seconds=value)


cron_presets = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}


class Moment:
    """An attribute that holds an optional date. It reads as pendulum's, in UTC; `_NAME` holds what was given."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._given = f"_{name}"
        setattr(owner, self._given, None)

    def __get__(self, instance: object, owner: type) -> pendulum.DateTime | None:
        return convert_to_utc(getattr(instance or owner, self._given))

    def __set__(self, instance: object, value: Any) -> None:
        setattr(instance, self._given, aware(value) if value else None)


def __getattr__(name: str) -> Any:
    if name != "utc":
        raise AttributeError(name)
    return parse_timezone("UTC")
