"""Datasets, which Airflow 3 calls assets: what tasks update and DAGs wait for."""

from __future__ import annotations

from typing import Any

from .exceptions import Unsupported


class BaseDataset:
    def __and__(self, other: BaseDataset) -> DatasetAll:
        return DatasetAll(self, other)

    def __or__(self, other: BaseDataset) -> DatasetAny:
        return DatasetAny(self, other)

    def condition(self) -> dict[str, Any]:
        """As `model::dataset::Condition` reads it."""
        raise NotImplementedError


class Dataset(BaseDataset):
    """Known by its URI, or by its name if it has none. Airflow 2 put `extra` second, and Airflow 3 the URI."""

    def __init__(
        self,
        name: str | None = None,
        uri: str | dict[str, Any] | None = None,
        *,
        extra: dict[str, Any] | None = None,
        group: str = "asset",
        watchers: Any = None,
    ) -> None:
        if watchers:
            raise Unsupported("dagwind runs no asset watchers; POST /api/v1/datasets/events when the asset changes")
        if isinstance(uri, dict):
            uri, extra = None, uri
        known_as = uri or name
        if not isinstance(known_as, str) or not known_as.strip():
            raise ValueError("a dataset needs a URI or a name")
        self.uri, self.name, self.extra, self.group = _normal(known_as), name or known_as, extra or {}, group

    @classmethod
    def ref(cls, *, name: str | None = None, uri: str | None = None) -> Dataset:
        return cls(name, uri)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and other.uri == self.uri

    def __hash__(self) -> int:
        return hash(self.uri)

    def __fspath__(self) -> str:
        return self.uri

    def __repr__(self) -> str:
        return f"Dataset(uri={self.uri!r})"

    def condition(self) -> dict[str, Any]:
        return {"uri": self.uri, "extra": self.extra}


def _normal(uri: str) -> str:
    """One spelling for equal URIs, without the password that one might carry."""
    from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

    parts = urlsplit(uri)
    if not parts.scheme or parts.scheme.startswith("x-"):
        return uri
    query = urlencode(sorted(parse_qsl(parts.query)))
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path.rstrip("/") or "/", query, ""))


class DatasetAlias(Dataset):
    """Stands for datasets that a task names only as it runs. It is updated whenever one of them is, through it."""

    def __init__(self, name: str, group: str = "asset") -> None:
        super().__init__(name, f"x-alias:{name}", group=group)


class _Combination(BaseDataset):
    word: str

    def __init__(self, *objects: BaseDataset) -> None:
        if not all(isinstance(each, BaseDataset) for each in objects):
            raise TypeError("a schedule that is a list, or is joined by & and |, takes only datasets")
        self.objects: list[BaseDataset] = []
        for each in objects:
            self.objects += each.objects if isinstance(each, type(self)) else [each]

    def condition(self) -> dict[str, Any]:
        return {self.word: [each.condition() for each in self.objects]}


class DatasetAll(_Combination):
    word = "all"


class DatasetAny(_Combination):
    word = "any"


class Metadata:
    """Yielded by a task, to put `extra` on the event of an outlet."""

    def __init__(self, target: str | Dataset, extra: dict[str, Any] | None = None, alias: Any = None) -> None:
        self.target, self.extra, self.alias = target, extra or {}, alias


def uri_of(target: str | Dataset) -> str:
    return target.uri if isinstance(target, Dataset) else _normal(target)


class OutletEvent:
    def __init__(self, events: OutletEvents) -> None:
        self._events = events
        self.extra: dict[str, Any] = {}
        #: Whether its dataset is updated even if it is no outlet of the task.
        self.is_added = False

    def add(self, dataset: str | Dataset, extra: dict[str, Any] | None = None) -> None:
        """Updates a dataset through this alias."""
        event = self._events[dataset]
        event.extra.update(extra or {})
        if event is not self:
            event.is_added = self.is_added = True


class OutletEvents:
    """`context["outlet_events"]`."""

    def __init__(self) -> None:
        self._by_uri: dict[str, OutletEvent] = {}

    def __getitem__(self, target: str | Dataset) -> OutletEvent:
        return self._by_uri.setdefault(uri_of(target), OutletEvent(self))

    def updates(self, outlets: list[Dataset]) -> list[tuple[str, OutletEvent]]:
        declared = {outlet.uri for outlet in outlets if not isinstance(outlet, DatasetAlias)}
        return [(uri, event) for uri, event in self._by_uri.items() if event.is_added or uri in declared]
