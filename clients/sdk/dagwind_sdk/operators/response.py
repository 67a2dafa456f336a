"""An HTTP reply for an author's functions, which were written for that of `requests`."""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..exceptions import AirflowException


class Headers(Mapping[str, str]):
    """Names have no case, and the values of one name are joined."""

    def __init__(self, pairs: list[list[str]]) -> None:
        self._values: dict[str, str] = {}
        for name, value in pairs:
            self._values[name] = f"{self._values[name]}, {value}" if name in self._values else value

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Response:
    def __init__(
        self, status_code: int, reason: str, url: str, headers: list[list[str]], text: str, content: str
    ) -> None:
        self.status_code, self.reason, self.url, self.text = status_code, reason, url, text
        self.headers, self.content = Headers(headers), binascii.a2b_base64(content)
        self.ok = status_code < 400

    def json(self, **options: Any) -> Any:
        return json.loads(self.text, **options)

    @property
    def links(self) -> dict[str, dict[str, str]]:
        found = re.findall(r'<([^>]*)>[^<]*?\brel="?([^";,]+)', self.headers.get("link", ""))
        return {rel: {"url": url, "rel": rel} for url, rel in found}

    def raise_for_status(self) -> None:
        if not self.ok:
            raise AirflowException(f"{self.status_code} {self.reason}")

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Response [{self.status_code}]>"
