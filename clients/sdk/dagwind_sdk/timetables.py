"""The stock timetables. Each only says which of the server's schedules it is."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from . import dates
from .datasets import BaseDataset, DatasetAll
from .exceptions import Unsupported


class DataInterval(NamedTuple):
    start: datetime
    end: datetime


class Timetable:
    #: As `model::schedule::Schedule` reads it.
    stored: dict[str, Any] = {"kind": "never"}
    datasets: BaseDataset | None = None

    def __init_subclass__(cls) -> None:
        if {"next_dagrun_info", "infer_manual_data_interval"} & set(vars(cls)):
            raise Unsupported(
                f"the timetable {cls.__name__} works out its own dates, and dagwind's scheduler runs no Python; use "
                "a cron expression, MultipleCronTriggerTimetable or EventsTimetable, or skip runs with a ShortCircuit"
            )


class NullTimetable(Timetable): ...


class OnceTimetable(Timetable):
    stored = {"kind": "once"}


class ContinuousTimetable(Timetable):
    stored = {"kind": "continuous"}


def zone_name(zone: str | tzinfo | None) -> str:
    """The IANA name of a zone from pendulum, zoneinfo, pytz, dateutil or the standard library."""
    if isinstance(zone, str):
        return "UTC" if zone.lower() == "utc" else zone
    names = [getattr(zone, attribute, None) for attribute in ("key", "zone", "_filename")]
    for name in names:
        if isinstance(name, str) and name != "/etc/localtime":
            return name.rpartition("zoneinfo/")[2]
    offset = zone.utcoffset(datetime(2000, 1, 1)) if zone else None
    hours, rest = divmod(offset or timedelta(), timedelta(hours=1))
    if rest:
        raise Unsupported(f"the time zone {zone} has no name; give one such as pendulum.timezone('Asia/Kolkata')")
    # The Etc zones count west as positive.
    return f"Etc/GMT{-hours:+}" if hours else "UTC"


def _period(delta: Any) -> dict[str, Any]:
    if isinstance(delta, timedelta):
        return {"span": delta.total_seconds()}
    absolute = ("year", "month", "day", "weekday", "hour", "minute", "second", "microsecond")
    if any(getattr(delta, field) is not None for field in absolute):
        raise Unsupported(f"{delta!r} names a fixed day or time; write that schedule as a cron expression")
    span = timedelta(delta.days, delta.seconds, delta.microseconds, minutes=delta.minutes, hours=delta.hours)
    return {"months": delta.years * 12 + delta.months, "span": span.total_seconds()}


def _cron(expression: str, timezone: str | tzinfo | None) -> dict[str, Any]:
    return {"cron": {"expression": expression, "timezone": timezone and zone_name(timezone)}}


class CronDataIntervalTimetable(Timetable):
    def __init__(self, cron: str, timezone: str | tzinfo | None) -> None:
        self.stored = {"kind": "intervals", "ticks": _cron(cron, timezone)}


class DeltaDataIntervalTimetable(Timetable):
    def __init__(self, delta: Any) -> None:
        self.stored = {"kind": "intervals", "ticks": {"every": _period(delta)}}


class MultipleCronTriggerTimetable(Timetable):
    def __init__(
        self, *crons: str, timezone: str | tzinfo | None, interval: Any = timedelta(), run_immediately: Any = False
    ) -> None:
        if run_immediately:
            raise Unsupported("dagwind does not honour `run_immediately`; trigger the first run yourself")
        ticks = [_cron(cron, timezone) for cron in crons]
        self.stored = {"kind": "at_ticks", "ticks": ticks, "lookback": _period(interval)}


class CronTriggerTimetable(MultipleCronTriggerTimetable):
    def __init__(self, cron: str, **options: Any) -> None:
        super().__init__(cron, **options)


class DeltaTriggerTimetable(Timetable):
    def __init__(self, delta: Any, *, interval: Any = timedelta()) -> None:
        self.stored = {"kind": "at_ticks", "ticks": [{"every": _period(delta)}], "lookback": _period(interval)}


class EventsTimetable(Timetable):
    def __init__(
        self,
        event_dates: Iterable[datetime],
        restrict_to_events: bool = False,
        presorted: bool = False,
        description: str | None = None,
    ) -> None:
        moments = [moment.isoformat() for moment in sorted(map(dates.aware, event_dates))]
        self.stored = {"kind": "events", "dates": moments, "restrict_to_events": restrict_to_events}


class DatasetOrTimeSchedule(Timetable):
    def __init__(self, *, timetable: Timetable, datasets: Any = None, assets: Any = None) -> None:
        awaited = assets if datasets is None else datasets
        self.stored = timetable.stored
        self.datasets = awaited if isinstance(awaited, BaseDataset) else DatasetAll(*awaited)


def from_schedule(schedule: Any, at_ticks: bool) -> Timetable:
    """What `schedule=` stands for. Airflow 3 runs `at_ticks`, where Airflow 2 waits for the interval to end."""
    if isinstance(schedule, Timetable):
        return schedule
    if schedule is None or schedule == []:
        return NullTimetable()
    if isinstance(schedule, BaseDataset | list | tuple | set):
        return DatasetOrTimeSchedule(timetable=NullTimetable(), datasets=schedule)
    if isinstance(schedule, str):
        if schedule in ("@once", "@continuous"):
            return OnceTimetable() if schedule == "@once" else ContinuousTimetable()
        return CronTriggerTimetable(schedule, timezone=None) if at_ticks else CronDataIntervalTimetable(schedule, None)
    if isinstance(schedule, timedelta) or type(schedule).__name__ == "relativedelta":
        return DeltaTriggerTimetable(schedule) if at_ticks else DeltaDataIntervalTimetable(schedule)
    raise TypeError(f"{schedule!r} is not a schedule; give a cron expression, a timedelta, datasets or a timetable")
