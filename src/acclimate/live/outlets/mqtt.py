"""Publish labels, snapshots, availability and events to an MQTT broker."""

import json
import socket
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from acclimate.live.outlets.base import Outlet, explain
from acclimate.live.outlets.home_assistant import NO_LABEL, discovery
from acclimate.live.watching import Row
from acclimate.sources.certificates import tls_context
from acclimate.storage import fingerprint

PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_SECONDS = 15
_LONGEST_WAIT = 8
_ONLINE, _OFFLINE = b"online", b"offline"
_ATTRIBUTES = ("previous", "confidence", "began_at")


class Mqtt(Outlet):
    """Every retained topic is published again on each connection, since a broker that restarts may have lost it.

    One message is under way at a time, so that paho's own queue, which has no bound, stays empty.
    """

    def __init__(
        self,
        url: str,
        *,
        username: str | None = None,
        password: str | None = None,
        ca_file: Path | None = None,
        topic: str = "acclimate",
        discovery_prefix: str | None = "homeassistant",
        snapshots: bool = True,
    ) -> None:
        address = urlsplit(url)
        super().__init__(f"{address.scheme}://{address.netloc.rpartition('@')[2]}")
        self._root, self._discovery_prefix, self._snapshots = topic, discovery_prefix, snapshots
        self._availability = f"{topic}/availability"
        self._retained: dict[str, bytes] = {}
        self._unsent: dict[str, bytes] = {}
        self._connected = self._under_way = False

        # Under the same id, a new connection ends the old one, whose last will could otherwise come later.
        client_id = f"acclimate{fingerprint(topic, socket.gethostname())[:12]}"
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        if username := username or unquote(address.username or ""):
            client.username_pw_set(username, password or unquote(address.password or "") or None)
        if address.scheme == "mqtts":
            client.tls_set_context(tls_context(ca_file))
        client.will_set(self._availability, _OFFLINE, qos=1, retain=True)
        client.reconnect_delay_set(1, _LONGEST_WAIT)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_publish = self._on_disconnect, self._on_publish
        client.connect_async(address.hostname or "", address.port or PORTS[address.scheme], _KEEPALIVE_SECONDS)

    def start(self) -> None:
        self._retain({self._availability: _ONLINE})
        self._client.loop_start()
        super().start()

    def close(self) -> None:
        self._retain({self._availability: _OFFLINE})
        super().close()
        self._client.disconnect()

    def set_available(self, camera: str, available: bool) -> None:
        self._retain({f"{self._root}/{camera}/availability": _ONLINE if available else _OFFLINE})

    def set_label(self, change: Row, snapshot: bytes | None) -> None:
        """The label goes last, so that whatever it triggers finds the new snapshot."""
        base = f"{self._root}/{change['camera']}/{change['region']}"
        self._retain(
            {
                f"{base}/snapshot": snapshot or b"",
                f"{base}/attributes": json.dumps({key: change[key] for key in _ATTRIBUTES}).encode(),
                f"{base}/label": (change["label"] or NO_LABEL).encode(),
            }
        )

    def announce(self, camera: str, region: str) -> None:
        self._retain(self._discovery(camera, region))

    def withdraw(self, camera: str, region: str) -> None:
        own = [f"{self._root}/{camera}/{region}/{leaf}" for leaf in ("snapshot", "attributes", "label")]
        self._retain(dict.fromkeys([*self._discovery(camera, region), *own], b""))

    def _discovery(self, camera: str, region: str) -> dict[str, bytes]:
        if self._discovery_prefix is None:
            return {}
        return discovery(self._discovery_prefix, self._root, camera, region, self._snapshots)

    def _retain(self, payloads: dict[str, bytes]) -> None:
        with self._changed:
            for topic, payload in payloads.items():
                if self._retained.get(topic) != payload:
                    self._retained[topic] = payload
                    self._unsent.pop(topic, None)
                    self._unsent[topic] = payload
            self._changed.notify_all()

    def _keep_sending(self) -> None:
        while message := self._next_message():
            topic, payload, retain = message
            self._client.publish(topic, payload, qos=1, retain=retain)  # If it is cut off, paho sends it again.
            with self._changed:
                self._changed.wait_for(lambda: not self._under_way)
                self.delivered += not retain

    def _next_message(self) -> tuple[str, bytes, bool] | None:
        """Waits for one. None once the outlet is closing and nothing more can be sent."""

        def ready() -> bool:
            return self._connected and bool(self._unsent or self._events)

        with self._changed:
            self._changed.wait_for(lambda: ready() or self._closing)
            if not ready():
                return None
            self._under_way = True
            if self._unsent:
                topic = next(iter(self._unsent))
                return topic, self._unsent.pop(topic), True
            event = self._events.popleft()
        levels = filter(None, (self._root, event["camera"], event["region"], "event"))
        return "/".join(levels), json.dumps(event).encode(), False

    def _on_connect(self, client: Client, user_data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._report(f"it refuses the connection ({reason}). Check the username and the password")
            return
        self._report(None)
        with self._changed:
            self._connected, self._unsent = True, dict(self._retained)
            self._changed.notify_all()

    def _on_connect_fail(self, client: Client, user_data: Any) -> None:
        # paho calls this while it handles the error, but does not pass it.
        self._report(explain(sys.exception()))

    def _on_disconnect(self, *_: Any) -> None:
        with self._changed:
            was_connected, self._connected = self._connected, False
        if was_connected and not self._closing:
            self._report("the connection was lost")
        elif not (self._closing or self.problem):
            self._report("it closed the connection. Check the port, and whether it needs mqtts://")

    def _on_publish(self, *_: Any) -> None:
        with self._changed:
            self._under_way = False
            self._changed.notify_all()
