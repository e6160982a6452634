"""The review page's routes. All but the page itself need the token, where one is set."""

import functools
from typing import Annotated, Literal

import anyio
import numpy as np
from fastapi import FastAPI, Query, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, ConfigDict, Field

from acclimate.classifier.collection import NO_LABEL
from acclimate.imaging.thumbnails import thumbnail
from acclimate.service.base import PAGE_FILES, guarded_app
from acclimate.service.images import Jpeg
from acclimate.service.limits import Limits, RefusedError
from acclimate.service.review import views
from acclimate.service.review.pictures import legible
from acclimate.service.review.session import Review
from acclimate.teaching.examples import MAX_EXAMPLES

Count = Annotated[int, Query(ge=1, le=100)]

_SHORT_SIDES = {"small": 240, "large": 900}
_SMALL_PICTURES_KEPT = 1_000
_DECODING_AT_ONCE = 3  # Bounds the memory of decoded photos.


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Labels(Body):
    keys: list[str] = Field(min_length=1, max_length=MAX_EXAMPLES)
    label: str | None


class Check(Body):
    key: str
    label: str


class Skip(Body):
    key: str


class Grid(Body):
    label: str | None
    by: views.Author | None = None
    shown: list[str] = []
    count: int = Field(60, ge=1, le=500)


class EditedClass(Body):
    name: str
    descriptions: list[str] = []
    was: str | None = None


class EditedClasses(Body):
    classes: list[EditedClass]


class Folder(Body):
    kind: Literal["copies", "links", "examples"]


def create_app(review: Review, token: str | None = None) -> FastAPI:
    limits = Limits()
    app = guarded_app(token, limits)
    _add_reading(app, review)
    _add_pictures(app, review)
    _add_changes(app, review, limits)
    _add_results(app, review)
    return app


def _add_reading(app: FastAPI, review: Review) -> None:
    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return FileResponse(PAGE_FILES / "review" / "index.html")

    @app.get("/review")
    def overview() -> views.View:
        """The classes with their counts, and how right the folder probably is."""
        return views.overview(review)

    @app.get("/review/suggestions")
    def suggestions(count: Count = 10) -> list[views.View]:
        """The pictures that are most worth labelling, each with a guess."""
        return views.suggestions(review, count)

    @app.get("/review/checks")
    def questions(count: Count = 10) -> list[views.View]:
        """The spot check's next pictures."""
        return views.questions(review, count)

    @app.post("/review/grid")
    def grid(asked: Grid) -> views.View:
        """More pictures of a class, least sure first. It changes nothing."""
        return views.grid(review, asked.label, asked.by, asked.shown, asked.count)

    @app.get("/review/problems")
    def problems() -> views.View:
        """Labels that contradict each other, and files that cannot be read."""
        return views.problems(review)


def _add_pictures(app: FastAPI, review: Review) -> None:
    decoding = anyio.CapacityLimiter(_DECODING_AT_ONCE)
    kept_thumbnail = functools.lru_cache(_SMALL_PICTURES_KEPT)(thumbnail)

    def draw(index: int, size: str) -> bytes:
        review.pictures.require_intact(index)
        shrink = kept_thumbnail if size == "small" else thumbnail
        return shrink(review.pictures.paths[index], _SHORT_SIDES[size])

    @app.get("/review/pictures/{key}", response_class=Response)
    async def picture(key: str, size: Literal["small", "large"] = "small") -> Response:
        """A new JPEG of a picture's pixels. No file is ever sent as it is."""
        jpeg = await anyio.to_thread.run_sync(draw, review.pictures.index(key), size, limiter=decoding)
        return Jpeg(jpeg)


def _add_changes(app: FastAPI, review: Review, limits: Limits) -> None:
    @app.post("/review/labels", status_code=204)
    def label(labels: Labels) -> None:
        """Label pictures. An empty label means none of the classes, and null takes their labels away."""
        review.label([review.pictures.index(key) for key in labels.keys], labels.label)

    @app.post("/review/checks", status_code=204)
    def check(answer: Check) -> None:
        """Say what the spot check's next picture shows."""
        review.check(review.pictures.index(answer.key), answer.label)

    @app.post("/review/skips", status_code=204)
    def skip(skipped: Skip) -> None:
        """Stop suggesting a picture."""
        review.skip(review.pictures.index(skipped.key))

    @app.put("/review/classes")
    def edit_classes(edit: EditedClasses) -> views.View:
        """Replace the classes, and say how many pictures that `moved`. Labels follow a class from what it `was`."""
        if sum(max(len(entry.descriptions), 1) for entry in edit.classes) > limits.classes:
            raise RefusedError(413, f"The page takes up to {limits.classes:,} classes and descriptions. Use fewer.")
        before = review.answers()
        review.edit_classes([(entry.name, entry.descriptions, entry.was) for entry in edit.classes])
        places = {entry.was or entry.name: place for place, entry in enumerate(edit.classes)}
        # A removed class gets a place that no picture has. The last entry is for those without a label.
        new_places = np.array([*(places.get(name, len(edit.classes)) for name in before.given.classes), NO_LABEL])
        return {"moved": int(np.count_nonzero(new_places[before.labels] != review.answers().labels))}

    @app.post("/review/undo")
    def undo() -> views.View:
        """Take back the last action."""
        return views.undone(review, review.undo())


def _add_results(app: FastAPI, review: Review) -> None:
    @app.post("/review/table", response_class=Response)
    def table() -> Response:
        """Bring the tables up to date now, and send the one with every picture's label."""
        review.results.save()
        return Response(review.workspace.output.read_bytes(), media_type="application/octet-stream")

    @app.post("/review/folders")
    def write_folder(folder: Folder) -> views.View:
        """Write a new folder with a subfolder per class: `copies` or `links` of all, or copies of the `examples`."""
        results = review.results
        path, count = results.copy_examples() if folder.kind == "examples" else results.sort(folder.kind == "links")
        return {"path": legible(str(path)), "count": count}

    @app.get("/review/folders")
    async def progress() -> views.View:
        """How far the folder that is being written has come."""
        return {"progress": review.results.progress}
