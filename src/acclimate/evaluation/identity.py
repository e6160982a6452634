"""What a stored run depends on, so that it is reused only while all of that is the same."""

import ast
import functools
import hashlib
import platform
import sys
import sysconfig
import uuid
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import acclimate
from acclimate.classifier import Classifier
from acclimate.storage import checksum, fingerprint

_PACKAGES = ("acclimate", "numpy", "open_clip_torch", "openvino", "pillow", "scikit-image", "scipy", "torch")


def identify(classifier: Classifier) -> str:
    """Everything about a classifier that could change its answers."""
    head, encoder, settings, tuition = classifier.head, classifier.encoder, classifier.settings, classifier.tuition
    examples = list(classifier.examples)
    features = {example.id: example.feature for example in examples}
    teacher = tuition and [tuition.teacher.encoder.identity, tuition.share, checksum({"head": tuition.head.weights})]
    return fingerprint(
        versions(),
        code_identity(settings.method_class),
        settings.stored(),
        [encoder.identity, encoder.batch_size],
        checksum({"head": head.weights}, head.scale, head.bias),
        [trained.identity for trained in settings.trained],
        checksum(features, [(example.id, example.label) for example in examples]),
        teacher,
    )


@functools.cache
def versions() -> dict[str, str]:
    """Of those packages that are installed."""
    found = {name: package.version for name in _PACKAGES for package in list(distributions(name=name))[:1]}
    return found | {"python": platform.python_version()}


def code_identity(method: type) -> str:
    """A hash of acclimate's source, of the method's own package, and of the user's modules which that imports.

    Nothing can vouch for a class from a notebook or from inside a function, so it is new every time.
    """
    source = getattr(sys.modules.get(method.__module__), "__file__", None)
    if not source or "<locals>" in method.__qualname__:
        return uuid.uuid4().hex
    package = method.__module__.partition(".")[0]
    if package == acclimate.__name__:
        return _own_code()
    own_files = [Path(source)] if package == "__main__" else _files_of(package)
    return fingerprint(_own_code(), _hash_files(_with_local_imports([Path(source), *own_files])))


def is_importable(method: type) -> bool:
    """Whether another process can find the class by its name."""
    module = sys.modules.get(method.__module__)
    has_file = method.__module__ != "__main__" and hasattr(module, "__file__")
    return has_file and getattr(module, method.__qualname__, None) is method


@functools.cache
def _own_code() -> str:
    return _hash_files(_files_of(acclimate.__name__))


def _hash_files(files: list[Path]) -> str:
    return fingerprint(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()))


def _files_of(name: str) -> list[Path]:
    """The files of a top-level module or package."""
    try:
        spec = find_spec(name)
    except ValueError:  # It was made in memory.
        return []
    if spec and spec.submodule_search_locations:
        return [file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py")]
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def _with_local_imports(files: list[Path]) -> list[Path]:
    """Follow imports as far as the installed libraries."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    found, seen = list(dict.fromkeys(files)), {acclimate.__name__, "__main__"}
    for file in found:  # It grows as we go.
        for name in _imported_names(file) - seen:
            seen.add(name)
            local = (other for other in _files_of(name) if not any(map(other.is_relative_to, libraries)))
            found.extend(other for other in local if other not in found)
    return found


def _imported_names(file: Path) -> set[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except OSError, SyntaxError, ValueError:  # It is compiled, or a file that nothing imports.
        return set()
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}
