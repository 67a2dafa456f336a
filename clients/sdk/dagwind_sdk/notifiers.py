"""Callbacks that send a message."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from .context import Context, get_current_context
from .log import LoggingMixin
from .operators.base import BaseOperator
from .operators.builtin import builtin_class


class BaseNotifier(LoggingMixin):
    """A callback with templated fields."""

    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()

    def notify(self, context: Any) -> None:
        raise NotImplementedError

    def __call__(self, *args: Any) -> None:
        # An SLA callback is given five arguments instead of the context.
        given: Mapping[str, Any] = args[0] if len(args) == 1 else get_current_context()
        entries = Context(given, **{field: getattr(self, field) for field in self.template_fields})
        stand_in = BaseOperator(type(self).__name__, dag=entries.get("dag"))
        stand_in.template_ext = self.template_ext
        stand_in.render_template(self, entries)
        self.notify(entries)


class _Notifier(BaseNotifier):
    """Sends a message by a built-in operator. Given no text, it reports what happened."""

    operator: ClassVar[str]
    #: The operator's names for those of its arguments that a notifier calls otherwise.
    renamed: ClassVar[dict[str, str]] = {}

    def __init__(self, **arguments: Any) -> None:
        takes = builtin_class(self.operator).declaration["fields"]
        self._names = {name: name for name in takes if name not in self.renamed.values()} | self.renamed
        arguments.pop("retry_handlers", None)
        if unknown := arguments.keys() - self._names:
            raise TypeError(f"{type(self).__name__} takes no argument `{min(unknown)}`")
        vars(self).update(dict.fromkeys(self._names) | arguments)

    def notify(self, context: Any) -> None:
        given = {name: value for own, name in self._names.items() if (value := getattr(self, own)) is not None}
        # It is made outside the DAG, whose `default_args` are meant for tasks.
        operator = builtin_class(self.operator)(task_id=type(self).__name__, **given)
        operator._dag = context.get("dag")
        operator.render_template_fields(context)
        operator.execute(context)


class SlackNotifier(_Notifier):
    operator = "SlackAPIPostOperator"


class SlackWebhookNotifier(_Notifier):
    operator = "SlackWebhookOperator"
    renamed = {"text": "message"}


class SmtpNotifier(_Notifier):
    operator = "EmailOperator"
    renamed = {"smtp_conn_id": "conn_id"}

    def __init__(
        self, to: Any, from_email: str | None = None, *, template: str | None = None, **arguments: Any
    ) -> None:
        if template and not arguments.get("html_content"):
            arguments["html_content"] = Path(template).read_text(encoding="utf-8-sig")
        super().__init__(to=to, from_email=from_email, **arguments)
