"""Fills in templates: a ConfigMap with the label below gets a child NAME-rendered.

Each `$name` in its values is replaced from the ConfigMap that the label names, or else from the JSON object at the URL
in the annotation below.
"""

import json
from string import Template

from wit_world import exports
from wit_world.exports.controllers import Outcome

import oarlock

LABEL = "examples.oarlock.dev/values"
ANNOTATION = "examples.oarlock.dev/defaults"
CONFIG_MAP = oarlock.Kind("v1", "ConfigMap")


def defaults(template: oarlock.Object) -> oarlock.Object:
    url = template["metadata"].get("annotations", {}).get(ANNOTATION)
    if url is None:
        return {}
    response = oarlock.send_http("GET", url)
    if response.status != 200:
        raise ConnectionError(f"the defaults' server answered {response.status}")
    return dict(json.loads(response.body))


def render(template: oarlock.Object) -> None:
    name, source = template["metadata"]["name"], template["metadata"]["labels"][LABEL]
    values = defaults(template) | (oarlock.get(CONFIG_MAP, source) or {}).get("data", {})
    try:
        data = {key: Template(text).substitute(values) for key, text in template.get("data", {}).items()}
    except KeyError as missing:
        raise oarlock.StalledError(f"the ConfigMap {source} has no value {missing}") from None
    oarlock.apply_child(CONFIG_MAP, f"{name}-rendered", {"data": data})
    oarlock.log(f"rendered {len(data)} keys")


class Controllers(exports.Controllers):
    """componentize-py finds the module's exports by this name."""

    def describe(self, request: str) -> str:
        controller = {"name": "render", "primary": CONFIG_MAP.use(), "selector": LABEL, "allowEmpty": False}
        return json.dumps({"controllers": [controller], "kinds": [CONFIG_MAP.use(children=True)]})

    def reconcile(self, request: str, primary: str | None) -> Outcome:
        return oarlock.run(render, request, primary)
