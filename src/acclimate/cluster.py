"""Run functions on a Ray cluster, in order, through the death of workers."""

import itertools
import logging
import os
import re
import socket
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from acclimate import extras
from acclimate.classifier import Classifier
from acclimate.methods import name_of
from acclimate.types import AcclimateError, InputError

logger = logging.getLogger(__name__)

_ATTEMPTS = 4
_SECONDS_TO_CONNECT = 10
_SECONDS_TO_SCALE = 600
_TASKS_PER_SLOT = 3  # Enough that one slow task leaves no worker idle, and few enough to bound the memory.
_loaded: dict[str, dict[str, Any]] = {}
"""On a worker, the model and the encoder of the classifier that was sent last."""


@dataclass(frozen=True)
class SentClassifier:
    """The driver's classifier, on its way to the workers. Its state goes through Ray's object store, once."""

    key: str
    state: Any
    changes: dict[str, Any]

    def open(self) -> Classifier:
        """As it was when it was sent, whatever earlier tasks taught it. A worker loads the model only once."""
        import ray

        state = ray.get(self.state)
        if self.key not in _loaded:
            _loaded.clear()
            _loaded[self.key] = {"model": state.settings_with(self.changes).checkpoint}
        classifier = Classifier.load(state, **(self.changes | _loaded[self.key]))
        if not classifier.settings.gradients:
            _loaded[self.key]["encoder"] = classifier.encoder
        if classifier.tuition:
            _loaded[self.key]["teacher"] = classifier.tuition.teacher
        return classifier


class Cluster:
    """A task takes `threads` cores, and a GPU if the `device` asks for one or the cluster has any."""

    def __init__(self, ray: Any, threads: int | None, device: str) -> None:
        self._ray = ray
        on_gpus = device.startswith("cuda") or (device == "auto" and "GPU" in ray.cluster_resources())
        self._needs = {"CPU": threads or 1, "GPU": int(on_gpus)}
        if not self.slots:
            self._wait_for_a_node()

    @property
    def slots(self) -> int:
        """How many tasks the nodes can run at once, just now."""
        nodes = (node["Resources"] for node in self._ray.nodes() if node["Alive"])
        return sum(self._tasks_on(node) for node in nodes)

    def _tasks_on(self, node: dict[str, float]) -> int:
        return int(min(node.get(resource, 0) // count for resource, count in self._needs.items() if count))

    def _wait_for_a_node(self) -> None:
        """A cluster that scales by itself starts as a head with no CPUs, and adds nodes only when tasks wait."""
        needed = f"{self._needs['CPU']} CPUs{' and a GPU' if self._needs['GPU'] else ''}"
        if "CPU" in self._ray.cluster_resources():
            raise InputError(f"No node of the cluster has {needed}. Ask for less.")
        logger.info("The cluster has no workers yet. Waiting for one with %s", needed)
        demand = self._remote(_nothing).remote()
        if not self._ray.wait([demand], timeout=_SECONDS_TO_SCALE)[0]:
            raise InputError(f"No node with {needed} joined the cluster. Start a worker, or check its autoscaler.")

    def _remote(self, function: Callable[..., Any]) -> Any:
        # Without max_calls, Ray ends a GPU worker after each task, and the next must load the model again.
        options = {"num_cpus": self._needs["CPU"], "num_gpus": self._needs["GPU"], "max_calls": 0}
        return self._ray.remote(max_retries=_ATTEMPTS - 1, **options)(function)

    def send(self, classifier: Classifier) -> SentClassifier:
        runtime: dict[str, Any] = {"threads": self._needs["CPU"], "device": "cuda" if self._needs["GPU"] else "cpu"}
        runtime["batch_size"] = classifier.encoder.batch_size
        if runtime["device"] == classifier.encoder.device.partition(":")[0]:
            runtime["precision"] = classifier.encoder.precision  # So that unlike nodes give like answers.
        method = classifier.settings.method_class
        changes = classifier.settings.unstored() | runtime
        if name_of(method) == classifier.method_name:  # Under another name, such as an entry point's, it is installed.
            _send_code_along(method)
            changes["method"] = method
        return SentClassifier(uuid.uuid4().hex, self._ray.put(classifier.state()), changes)

    def map[Result](
        self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]], stop: threading.Event | None = None
    ) -> Iterator[Result]:
        """Results in the order of the calls. A task whose worker dies is run again, so it must have no effects."""
        ray, task, remaining = self._ray, self._remote(function), iter(calls)
        pending: deque[Any] = deque()

        def top_up() -> None:
            room = _TASKS_PER_SLOT * max(self.slots, 1) - len(pending)
            pending.extend(task.remote(*call) for call in itertools.islice(remaining, max(room, 0)))

        top_up()
        try:
            while pending:
                while not ray.wait([pending[0]], timeout=0.2)[0]:
                    if stop and stop.is_set():
                        raise KeyboardInterrupt
                result = ray.get(pending.popleft())
                top_up()
                yield result
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), AcclimateError):
                raise InputError(f"On a worker: {cause}") from error
            raise AcclimateError(
                f"The cluster failed ({type(cause or error).__name__}: {str(cause or error).strip():.200}). "
                "Check that each node has this version of acclimate and enough memory, then continue the job."
            ) from error


@contextmanager
def connect(address: str, threads: int | None = None, device: str = "auto") -> Iterator[Cluster]:
    """`local` starts a cluster on loopback for the length of the block. A program's own connection is reused."""
    with ExitStack() as stack:
        ray = stack.enter_context(quiet_ray(loopback=address == "local"))
        if not ray.is_initialized():
            local = {"include_dashboard": False} if address == "local" else {}
            try:
                if re.fullmatch(r"[\w.-]+:\d+", address):  # Ray itself would keep trying for many minutes.
                    host, port = address.split(":")
                    socket.create_connection((host, int(port)), _SECONDS_TO_CONNECT).close()
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
            except ray.exceptions.AuthenticationError as error:
                raise InputError(
                    f"The Ray cluster {address} refused the token. Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to its."
                ) from error
            except (OSError, OverflowError, RuntimeError, ValueError) as error:
                raise InputError(f"Cannot join the Ray cluster {address}. Give local, or its HOST:PORT.") from error
            stack.callback(ray.shutdown)
        yield Cluster(ray, threads, device)


@contextmanager
def quiet_ray(loopback: bool) -> Iterator[Any]:
    """Ray, such that a cluster which is started in the block reports nothing, and listens only on `loopback`."""
    extras.require("ray", "--ray")
    with ExitStack() as undo:
        _set_variable(undo, "RAY_USAGE_STATS_ENABLED", "0")
        if loopback:  # Despite its name, this keeps Ray on loopback on Linux too.
            _set_variable(undo, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray
        from ray._private import node, ray_constants

        # Without a dashboard, the API server's one job is usage statistics. Even when those are off, it asks
        # the metadata addresses of three clouds which of them it is in.
        _replace(undo, node.Node, "start_api_server", _skip_api_server)
        if loopback:
            _replace(undo, ray_constants, "ENABLE_RAY_CLUSTER", False)
        yield ray


def _send_code_along(method: type) -> None:
    """A method from outside may exist only on this machine, so its package travels with the tasks."""
    from ray import cloudpickle

    package = method.__module__.partition(".")[0]
    if package != "acclimate":
        cloudpickle.register_pickle_by_value(sys.modules[package])  # type: ignore[no-untyped-call]


def _nothing() -> None:
    """A task whose only purpose is to need a node."""


def _skip_api_server(node: Any, **_: Any) -> None:
    node._webui_url = ""


def _set_variable(undo: ExitStack, name: str, value: str) -> None:
    if name in os.environ:
        undo.callback(os.environ.__setitem__, name, os.environ[name])
    else:
        undo.callback(os.environ.pop, name, None)
    os.environ[name] = value


def _replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    """Ray has no public way to do these things. A version that lacks the name is refused, not left to report."""
    if not hasattr(owner, name):
        raise InputError("This version of Ray cannot be kept off the network. Use another: pip install ray==2.61.0")
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
