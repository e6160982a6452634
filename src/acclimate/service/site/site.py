"""Run a site: its cameras, their regions, the log of events and the outlets."""

import logging
import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from acclimate.classifier.autosave import in_background
from acclimate.live.events import REGION_REMOVED, EventLog
from acclimate.live.monitor import LABEL_CHANGED
from acclimate.live.outlets.base import Outlet
from acclimate.live.outlets.mqtt import Mqtt
from acclimate.live.outlets.webhook import Webhook
from acclimate.live.watching import Row, event_row
from acclimate.service.limits import RefusedError
from acclimate.service.site.config import RegionConfig, SiteConfig, blaming, explain_invalid
from acclimate.service.site.edits import Edits, Place
from acclimate.service.site.feed import Feed, SharedFrame
from acclimate.service.site.heap import return_free_pages
from acclimate.service.site.load import SECONDS_BETWEEN_CHECKS, Load
from acclimate.service.site.region import Region, Surroundings
from acclimate.service.streams import Streams, check_name
from acclimate.types import Event, InputError

logger = logging.getLogger(__name__)

STATE_BYTES_A_DAY = 20e6
"""What the timer may write for one region. Losing the last hours of a scene costs little; wearing out a card does."""
_SECONDS_BETWEEN_TRIMS = 15


class Site:
    """`streams` must be running. Regions and events are kept in `folder`. `spare_disk` rations the regions' saves."""

    def __init__(self, config: SiteConfig, streams: Streams, folder: Path, spare_disk: bool = True) -> None:
        self.streams, self.snapshots = streams, config.events.snapshots
        self._bytes_a_day = STATE_BYTES_A_DAY if spare_disk else math.inf
        self.events = EventLog(folder / "events", config.events.keep, config.events.snapshot_megabytes * 1e6)
        self.edits = Edits(folder / "regions.json", config)
        self.load = Load()
        self._mqtt = _open_mqtt(config)
        webhooks = [
            Webhook(hook.url.get_secret_value(), hook.headers, hook.labels, hook.ca_file) for hook in config.webhooks
        ]
        self.outlets: list[Outlet] = [self._mqtt, *webhooks] if self._mqtt else [*webhooks]
        self.feeds = {
            name: Feed(name, camera, self._report, self._publish_status) for name, camera in config.cameras.items()
        }
        # Enough to fill the encoder's batches. More would only make each frame older by the time it is answered.
        self._workers = ThreadPoolExecutor(streams.encoder.batch_size, "region")
        self._surroundings = Surroundings(streams, self._workers, self.load, self._report, self.snapshots)
        self._reporting, self._changing = threading.Lock(), threading.Lock()

    @contextmanager
    def running(self) -> Iterator[Site]:
        stop = threading.Event()
        with ExitStack() as stack:
            self._make_regions()
            for outlet in self.outlets:
                outlet.start()
                stack.callback(_close_outlet, outlet)
            stack.enter_context(self._workers)
            stack.callback(self._close_regions)
            for feed in self.feeds.values():
                thread = threading.Thread(target=feed.run, args=[stop], name=feed.name, daemon=True)
                thread.start()
                stack.callback(thread.join)
            stack.callback(stop.set)
            stack.enter_context(in_background(self._check_load, SECONDS_BETWEEN_CHECKS))
            stack.enter_context(in_background(return_free_pages, _SECONDS_BETWEEN_TRIMS))
            yield self

    def regions(self) -> list[Region]:
        return [region for feed in self.feeds.values() for region in list(feed.regions.values())]

    def feed(self, camera: str) -> Feed:
        if camera not in self.feeds:
            raise RefusedError(404, f"There is no camera {camera}. Add it to the site's file, and restart.")
        return self.feeds[camera]

    def region(self, camera: str, name: str) -> Region:
        if region := self.feed(camera).regions.get(name):
            return region
        raise RefusedError(404, f"The camera {camera} has no region {name}. It may have been removed.")

    def put_region(self, camera: str, name: str, changes: dict[str, Any]) -> bool:
        """Make a region, or change what is named. Returns whether it is new."""
        feed, place = self.feed(camera), (camera, check_name(name))
        with self._changing:
            try:
                config = self.edits.settings(place, changes)
            except ValidationError as error:
                raise InputError(explain_invalid(error)) from None
            region = feed.regions.get(name)
            if region:
                # The file's examples were added at the start, and the user may have removed some since.
                region.configure(config.model_copy(update={"examples": None}), self._bytes_a_day, must_save=True)
            else:
                self._require_room()
                self._add_region(place, config, must_save=True)
            self.edits.change(place, config.model_dump(mode="json", include=set(changes)))
            self._save_edits()
        return region is None

    def delete_region(self, camera: str, name: str) -> None:
        with self._changing:
            region = self.region(camera, name)
            if self.edits.is_in_file((camera, name)):
                raise RefusedError(409, f"The region {name} is in the site's file. Remove it there, and restart.")
            del self.feeds[camera].regions[name]
            region.close()
            self.streams.delete(region.stream_name)
            self.edits.remove((camera, name))
            self._report(event_row(Event(REGION_REMOVED, ""), camera, 0) | {"camera": camera, "region": name})
            if self._mqtt:
                self._mqtt.withdraw(camera, name)
            self._save_edits()

    def _make_regions(self) -> None:
        for feed in self.feeds.values():
            self._publish_status(feed)
        for place in self.edits.active:
            with blaming("cameras.{}.regions.{}".format(*place)):
                self._add_region(place, self.edits.settings(place), must_save=False)
        if self._mqtt:
            for place in self.edits.gone:
                self._mqtt.withdraw(*place)
        try:
            self._save_edits()
        except RefusedError as error:  # A full disk must not keep the cameras from being labelled.
            logger.error("%s", error)

    def _add_region(self, place: Place, config: RegionConfig, must_save: bool) -> None:
        camera, name = place
        last = self.events.last_change(camera, name)
        label = last["label"] if last else None
        region = Region(camera, name, label, self._surroundings)
        region.configure(config, self._bytes_a_day, must_save)
        if self._mqtt:
            self._mqtt.announce(camera, name)
            if last:
                self._mqtt.set_label(last, self.events.snapshot(last["id"]) if self.snapshots else None)
        self.feeds[camera].regions[name] = region

    def _require_room(self) -> None:
        drawn = sum(not self.edits.is_in_file(place) for place in self.edits.active)
        if drawn >= self.streams.limits.streams:
            raise RefusedError(429, f"{drawn} regions have been drawn already. Remove one first.")

    def _save_edits(self) -> None:
        try:
            self.edits.save()
        except OSError as error:
            raise RefusedError(
                507, f"Cannot save the regions ({error.strerror}), so a restart would undo a change. Free some space."
            ) from error

    def _close_regions(self) -> None:
        for region in self.regions():
            region.close()

    def _report(self, row: Row, frame: SharedFrame | None = None) -> None:
        """An event is stored before any outlet hears of it, so that a restart never sends it as new."""
        changed = row["event"] == LABEL_CHANGED
        snapshot = frame.jpeg() if frame and changed and self.snapshots else None
        with self._reporting:
            event = self.events.add(row, snapshot)
            if self._mqtt and changed:
                self._mqtt.set_label(event, snapshot)
            for outlet in self.outlets:
                outlet.send(event)
        where = ".".join(filter(None, (row["camera"], row["region"])))
        logger.info("%s", ": ".join(filter(None, (where, row["event"], row["detail"]))))

    def _publish_status(self, feed: Feed) -> None:
        if self._mqtt:
            self._mqtt.set_available(feed.name, feed.status == "live")

    def _check_load(self) -> None:
        counts = {region.stream_name: (self.feeds[region.camera].frames, region.answered) for region in self.regions()}
        if event := self.load.check(counts):
            self._report(event_row(event, None, 0) | {"camera": None, "region": None})


def _open_mqtt(config: SiteConfig) -> Mqtt | None:
    if (mqtt := config.mqtt) is None:
        return None
    return Mqtt(
        mqtt.url.get_secret_value(),
        username=mqtt.username,
        password=mqtt.password,
        ca_file=mqtt.ca_file,
        topic=mqtt.topic,
        discovery_prefix=mqtt.discovery_prefix if mqtt.discovery else None,
        snapshots=config.events.snapshots,
    )


def _close_outlet(outlet: Outlet) -> None:
    outlet.close()
    if outlet.dropped:
        logger.warning("%s events never reached %s", f"{outlet.dropped:,}", outlet.name)
