"""Read a site's TOML file. Every mistake is found here, before anything starts."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from acclimate.imaging.viewport import Region, check_region
from acclimate.live.outlets.mqtt import PORTS
from acclimate.live.settling import HOLD_SECONDS
from acclimate.models.class_lists import parse_classes, read_classes
from acclimate.models.prompts import Classes, check_classes
from acclimate.service.streams import check_name
from acclimate.sources.address import Address
from acclimate.sources.certificates import tls_context
from acclimate.textfile import read_text
from acclimate.types import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SHORTEST_SECRET = 4


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    found: Path = (info.context or Path()) / path.expanduser()
    if not found.exists():
        raise InputError(f"There is no {found}. A path is taken from this file's folder.")
    return found


def _certificates(path: Path) -> Path:
    tls_context(path)
    return path


def _box(value: Any) -> Region | None:
    return check_region(value)


def _classes(value: Any) -> Classes | None:
    if value is None:
        return None
    if not isinstance(value, str | list | dict):
        raise InputError('Write the classes as a list, such as ["a car", "an empty road"].')
    return check_classes(parse_classes(value) if isinstance(value, str) else value)


def _url(*schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        problem = InputError(
            f"Write it as {' or '.join(f'{scheme}://HOST:PORT' for scheme in schemes)}. "
            "In a password, write / ? and # as %2F, %3F and %23."
        )
        try:
            parts = urlsplit(url.get_secret_value())
            sound = parts.scheme in schemes and re.fullmatch(r"[\w.:%-]+", parts.hostname or "") and parts.port != 0
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise problem from None
        if not sound:
            raise problem
        return url

    return AfterValidator(check)


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise InputError(remedy)
        return text

    return AfterValidator(check)


Name = Annotated[str, AfterValidator(check_name)]
ExistingPath = Annotated[Path, AfterValidator(_beside_the_file)]
Certificates = Annotated[ExistingPath, AfterValidator(_certificates)]
Topic = Annotated[
    str, _matching(r"[\w-]+(/[\w-]+)*", "Write a topic of letters, digits, - and _, with / between levels.")
]
HeaderName = Annotated[str, _matching(r"[A-Za-z0-9_-]+", "Write a header's name in letters, digits, - and _.")]
HeaderValue = Annotated[str, _matching(r"[ -~]*", "Write a header's value as one line of ASCII.")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class RegionConfig(_Table):
    box: Annotated[Region | None, BeforeValidator(_box)] = None
    classes: Annotated[Classes | None, BeforeValidator(_classes)] = None
    classes_file: ExistingPath | None = None
    examples: ExistingPath | None = None
    hold_seconds: float = Field(HOLD_SECONDS, ge=0)
    min_confidence: float | None = Field(None, ge=0, le=1)
    min_similarity: float | None = Field(None, ge=-1, le=1)
    reject_unknown: bool | None = None

    @model_validator(mode="after")
    def _take_classes(self) -> RegionConfig:
        if (self.classes is None) == (self.classes_file is None):
            raise InputError('Give it either classes, such as ["a car", "an empty road"], or a classes_file.')
        if self.classes_file:
            self.classes, self.classes_file = check_classes(read_classes(self.classes_file)), None
        return self


class CameraConfig(_Table):
    source: str = Field(repr=False)
    fps: Annotated[float, Field(ge=1e-6)] | None = 5
    timeout: float = Field(5, ge=0.1)
    loop: bool = False
    ca_file: Certificates | None = None
    regions: dict[Name, RegionConfig] = {}

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str, info: ValidationInfo) -> str:
        beside = os.path.join(info.context or "", source)
        source = beside if os.path.isfile(beside) else source
        Address.parse(source)
        return source

    @field_validator("fps", mode="before")
    @classmethod
    def _take_all_frames(cls, fps: Any) -> Any:
        return None if fps == "all" else fps


class MqttConfig(_Table):
    url: Annotated[SecretStr, _url(*PORTS)]
    username: str | None = Field(None, repr=False)
    password: str | None = Field(None, repr=False)
    ca_file: Certificates | None = None
    topic: Topic = "acclimate"
    discovery: bool = True
    discovery_prefix: Topic = "homeassistant"

    @model_validator(mode="after")
    def _check_login(self) -> MqttConfig:
        address = urlsplit(self.url.get_secret_value())
        if self.password and not (self.username or address.username):
            raise InputError("It has a password but no username. Add one.")
        if self.ca_file and address.scheme != "mqtts":
            raise InputError("It has a ca_file, but its url would not use TLS. Start the url with mqtts://.")
        return self


class WebhookConfig(_Table):
    url: Annotated[SecretStr, _url("http", "https")]
    headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    labels: list[str] | None = None
    ca_file: Certificates | None = None


class EventsConfig(_Table):
    keep: int = Field(default=10_000, ge=1, le=100_000)
    snapshots: bool = True
    snapshot_megabytes: float = Field(default=500, ge=0)


class SiteConfig(_Table):
    cameras: dict[Name, CameraConfig] = Field(min_length=1)
    mqtt: MqttConfig | None = None
    webhooks: list[WebhookConfig] = []
    events: EventsConfig = EventsConfig()


def read_config(path: Path) -> SiteConfig:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        written = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Text needs quotes round it.") from None
    used: dict[str, str] = {}
    try:
        return SiteConfig.model_validate(_fill(written, (), used), context=path.parent)
    except (ValidationError, InputError) as error:
        message = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
        for name, value in used.items():
            if len(value) >= _SHORTEST_SECRET:
                message = message.replace(value, f"${{{name}}}")
        raise InputError(f"In {path}, {message}") from None


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """For a mistake that shows only once the model is there, such as examples of other classes."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def explain_invalid(error: ValidationError) -> str:
    """The first mistake, with its key and its remedy. pydantic's own text would quote the value."""
    # A misspelt key is also a missing one, and the misspelling is the one to report.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    place = [part for part in first["loc"] if part != "[key]"]
    key = ".".join(map(str, place))
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return f"{key}: {cause}" if key else str(cause)
    if first["type"] == "extra_forbidden":
        valid = _keys_at(place[:-1])
        close = difflib.get_close_matches(str(place[-1]), valid, 1)
        return f"{key} is not a setting. " + (f"Write {close[0]}." if close else f"Choose from: {', '.join(valid)}.")
    if first["type"] in ("missing", "too_short"):
        return f"{key} is missing. " + ("Add a table such as [cameras.drive]." if key == "cameras" else "Add it.")
    if first["type"] in ("model_type", "dict_type"):
        return f"{key} must be a table. Write [{key}] on a line of its own, with its settings below."
    if key == "webhooks":
        return "webhooks must be a list of tables. Write [[webhooks]] above each one."
    return f"{key} {first['msg'].replace('Input should', 'must').partition(', unable')[0]}. Change it."


def _keys_at(place: list[Any]) -> list[str]:
    table: type[BaseModel] = SiteConfig
    parts = iter(place)
    for part in parts:
        kind = table.model_fields[part].annotation
        table = next(inner for inner in (kind, *get_args(kind)) if type(inner) is type(_Table))
        if part in ("cameras", "regions", "webhooks"):
            next(parts)
    return list(table.model_fields)


def _fill(value: Any, place: tuple[str, ...], used: dict[str, str]) -> Any:
    """Replace each ${NAME} with that variable of the environment, and note it in `used`."""
    if isinstance(value, dict):
        return {key: _fill(inner, (*place, key), used) for key, inner in value.items()}
    if isinstance(value, list):
        return [_fill(inner, place, used) for inner in value]
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if name not in os.environ:
            raise InputError(f"{'.'.join(place)} needs the environment variable {name}. Set it.")
        used[name] = os.environ[name]
    return _VARIABLE.sub(lambda found: used[found[1]], value)
