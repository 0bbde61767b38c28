"""A thin, typed layer over the bindings that componentize-py makes from wit/reconcile.wit."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from componentize_py_types import Err
from wit_world.exports import controllers
from wit_world.imports import cluster, network, report

type Object = dict[str, Any]


class CallError(Exception):
    """A call to the host failed. Let it pass, and the host retries the key."""

    def __init__(self, error: cluster.Error) -> None:
        super().__init__(error.message)
        self.reason = error.reason


class StalledError(Exception):
    """A failure that only an edit can cure. The key waits for something that it read to change."""


@dataclass(frozen=True)
class Kind:
    api_version: str
    kind: str

    def use(self, **how: object) -> Object:
        """An entry of the descriptor's `kinds`; see wit/schemas/descriptor.json."""
        return {"apiVersion": self.api_version, "kind": self.kind, **how}

    def target(self, name: str) -> cluster.Target:
        return cluster.Target(cluster.Kind(self.api_version, self.kind), None, name)


def _call[T](call: Callable[[], T]) -> T:
    try:
        return call()
    except Err as error:
        raise CallError(error.value) from None


def get(kind: Kind, name: str) -> Object | None:
    """An object in the primary's namespace. It is watched because it was read."""
    found = _call(lambda: cluster.get(kind.target(name), "{}"))
    return None if found is None else _decode(found)


def apply_child(kind: Kind, name: str, body: Object) -> Object:
    """Creates or updates a child, which the host repairs and prunes."""
    return _decode(_call(lambda: cluster.apply(kind.target(name), json.dumps(body), '{"child": "own"}')))


def send_http(method: str, url: str, headers: dict[str, str] | None = None, body: bytes = b"") -> network.Response:
    """One request to an origin, a pod or a Service in the manifest's `network`. Any status is a response."""
    fields = [(name, value.encode()) for name, value in (headers or {}).items()]
    return _call(lambda: network.send_http(method, url, fields, body, "{}"))


def log(message: str) -> None:
    report.log(report.Level.INFO, message)


def run(reconcile: Callable[[Object], None], request: str, primary: str | None) -> controllers.Outcome:
    """Calls `reconcile` in the apply phase. In the others, the host's own pruning is all that is needed."""
    try:
        if primary is not None and _decode(request)["phase"] == "apply":
            reconcile(_decode(primary))
    except StalledError as error:
        return controllers.Outcome_Stalled(str(error))
    except Exception as error:  # noqa: BLE001 - any failure is the host's to report and retry
        return controllers.Outcome_Retry(f"{type(error).__name__}: {error}")
    return controllers.Outcome_Done()


def _decode(text: str) -> Object:
    decoded: Object = json.loads(text)
    return decoded
