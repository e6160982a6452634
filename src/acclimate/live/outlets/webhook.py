"""Post each event as JSON to an address."""

import base64
import json
from collections.abc import Collection, Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from acclimate.live.outlets.base import Outlet, explain
from acclimate.live.watching import Row
from acclimate.sources.certificates import tls_context

RETRY_WAITS = (1.0, 4.0, 16.0)
_TIMEOUT_SECONDS = 10
_WORTH_RETRYING = (408, 429)  # And every 5xx.


class Webhook(Outlet):
    """With `labels`, only a change to one of them is sent. A redirect is not followed, so headers go nowhere else."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        labels: Collection[str] | None = None,
        ca_file: Path | None = None,
    ) -> None:
        self._address, self._labels = urlsplit(url), labels
        self._host = self._address.netloc.rpartition("@")[2]
        super().__init__(f"{self._address.scheme}://{self._host}")
        self._tls = tls_context(ca_file) if self._address.scheme == "https" else None
        self._headers = {"Content-Type": "application/json", "User-Agent": "acclimate", **(headers or {})}
        if self._address.username:
            login = unquote(f"{self._address.username}:{self._address.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def send(self, event: Row) -> None:
        if self._labels is None or event.get("label") in self._labels:
            super().send(event)

    def _keep_sending(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._events or self._closing)
                if not self._events:
                    return
                event = self._events.popleft()
            delivered = self._deliver(json.dumps(event).encode())
            with self._changed:
                self.delivered += delivered
                self.dropped += not delivered

    def _deliver(self, body: bytes) -> bool:
        for wait in (0, *RETRY_WAITS):
            with self._changed:
                if wait and self._changed.wait_for(lambda: self._closing, wait):
                    return False
            try:
                status = self._post(body)
            except (OSError, HTTPException) as error:
                self._report(explain(error))
                continue
            delivered = 200 <= status < 300
            self._report(None if delivered else f"it answers with status {status}")
            if status < 500 and status not in _WORTH_RETRYING:
                return delivered
        return False

    def _post(self, body: bytes) -> int:
        if self._tls:
            connection: HTTPConnection = HTTPSConnection(self._host, timeout=_TIMEOUT_SECONDS, context=self._tls)
        else:
            connection = HTTPConnection(self._host, timeout=_TIMEOUT_SECONDS)
        target = self._address._replace(scheme="", netloc="", fragment="").geturl()
        with closing(connection):
            connection.request("POST", quote(target, safe="%/?&=:@!$'()*+,;[]") or "/", body, self._headers)
            return connection.getresponse().status
