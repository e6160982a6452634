"""A collection as a notebook shows it: each class's least certain thumbnails."""

import base64
import html
from typing import TYPE_CHECKING

import numpy as np

from acclimate.classifier.inputs import is_features
from acclimate.imaging.thumbnails import thumbnail
from acclimate.types import ImageError

if TYPE_CHECKING:
    from acclimate.classifier.collection import Collection

_CLASSES, _IMAGES_PER_CLASS, _SIDE = 20, 8, 96


def contact_sheet(collection: Collection) -> str:
    labels, confidences = collection.arrays()
    classes = collection.classifier.classes
    counts = np.bincount(labels[labels >= 0], minlength=len(classes))
    parts = [f"<p>{html.escape(repr(collection)[1:-1])}. The least certain of each class, with their indices:</p>"]
    for label in np.argsort(-counts, kind="stable")[: min(_CLASSES, np.count_nonzero(counts))]:
        members = np.flatnonzero(labels == label)
        shown = members[np.argsort(confidences[members], kind="stable")[:_IMAGES_PER_CLASS]]
        figures = "".join(_figure(collection, int(index), confidences[index]) for index in shown)
        parts.append(f"<p><b>{html.escape(classes[label])}</b> ({counts[label]:,})</p>")
        parts.append(f'<div style="display:flex;flex-wrap:wrap;gap:6px">{figures}</div>')
    return "\n".join(parts)


def _figure(collection: Collection, index: int, confidence: float) -> str:
    name = html.escape(collection.folder.source(index) or f"Image {index}")
    return (
        f'<figure style="margin:0;font-size:11px" title="{name}">{_picture(collection, index, name)}'
        f"<figcaption>{index}: {confidence:.0%}</figcaption></figure>"
    )


def _picture(collection: Collection, index: int, name: str) -> str:
    image = collection.folder.images[index]
    if is_features(image):
        return ""
    try:
        jpeg = base64.b64encode(thumbnail(image, _SIDE)).decode()
    except ImageError:  # The file has gone since it was encoded.
        return ""
    return f'<img src="data:image/jpeg;base64,{jpeg}" alt="{name}" style="height:{_SIDE}px;margin:0">'
