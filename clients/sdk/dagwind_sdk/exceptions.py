"""Airflow's exceptions. Several of them are how a task says which state it wants."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any


class AirflowException(Exception):
    """Fails the try."""


class AirflowFailException(AirflowException):
    """Fails the task, whatever retries are left."""


class AirflowSkipException(AirflowException):
    """Skips the task."""


class AirflowSensorTimeout(AirflowException):
    """A sensor's time is up. It is not retried."""


class AirflowTaskTimeout(BaseException):
    """The task ran past its `execution_timeout`. `except Exception` does not swallow it."""


class AirflowTaskTerminated(BaseException):
    """The task is being stopped from outside."""


class AirflowRescheduleException(AirflowException):
    """Gives the slot back, and starts this try again at `reschedule_date`."""

    def __init__(self, reschedule_date: datetime) -> None:
        super().__init__()
        self.reschedule_date = reschedule_date


class TaskDeferred(BaseException):
    """Waits for `trigger`, then goes on in the method of that name."""

    def __init__(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> None:
        super().__init__()
        self.trigger, self.method_name, self.kwargs = trigger, method_name, kwargs or {}
        self.timeout = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout


class TaskDeferralError(AirflowException):
    """A trigger failed, or did not fire in time."""


class AirflowBadRequest(AirflowException): ...


class AirflowConfigException(AirflowException): ...


class AirflowNotFoundException(AirflowException): ...


class AirflowOptionalProviderFeatureException(AirflowException): ...


class AirflowTimetableInvalid(AirflowException): ...


class AirflowClusterPolicyViolation(AirflowException): ...


class DagNotFound(AirflowNotFoundException): ...


class DagRunNotFound(AirflowNotFoundException): ...


class DagRunAlreadyExists(AirflowBadRequest): ...


class DuplicateTaskIdFound(AirflowException): ...


class ParamValidationError(AirflowException): ...


class TaskNotFound(AirflowNotFoundException): ...


class XComNotFound(AirflowException): ...


class AirflowProviderDeprecationWarning(DeprecationWarning): ...


class RemovedInAirflow3Warning(DeprecationWarning): ...


class Unsupported(AirflowException):
    """The file asks for something that dagwind does not do. The message says what to use instead."""
