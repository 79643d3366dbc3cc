"""The OpenAPI description, made from the route table and the wire types."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from jobd import __version__
from jobd.wire.spec import OPERATIONS
from jobd.wire.views import ErrorView

Json = dict[str, Any]

# One type serves an operation's two routes, and only the one for many jobs needs this.
_SELECTS = {
    "required": ["select"],
    "properties": {"select": {"type": "object", "minProperties": 1}},
}


class Shape(NamedTuple):
    summary: str
    takes: Any = None
    query: Any = None
    gives: tuple[Any, ...] = ()  # Any one of these as JSON; with none, bytes.


class Failure(msgspec.Struct):
    error: ErrorView


def document(shapes: Mapping[str, Shape]) -> Json:
    named = (kind for shape in shapes.values() for kind in (shape.takes, shape.query, *shape.gives))
    kinds = [*dict.fromkeys(kind for kind in named if kind is not None), Failure]
    found, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(kinds, found, strict=True))
    paths: dict[str, Json] = {}
    for name, shape in shapes.items():
        method, path = name.split()
        gives = [schemas[kind] for kind in shape.gives]
        answer = _json({"anyOf": gives}) if gives else {"content": {"*/*": {}}}
        operation = paths.setdefault(path, {})[method.lower()] = {
            "summary": shape.summary,
            "parameters": _parameters(
                path, components[shape.query.__name__] if shape.query else {}
            ),
            "responses": {
                "200": {"description": "Done", **answer},
                "default": {"description": "Not done", **_json(schemas[Failure])},
            },
        }
        if shape.takes is not None:
            takes = schemas[shape.takes]
            if shape.takes in OPERATIONS.values() and "{id}" not in path:
                takes = {"allOf": [takes, _SELECTS]}
            operation["requestBody"] = _json(takes)
    return {
        "openapi": "3.1.0",
        "info": {"title": "jobd", "version": __version__},
        "paths": paths,
        "components": {"schemas": components},
    }


def _json(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _parameters(path: str, query: Json) -> list[Json]:
    fields = dict(query.get("properties", {}))
    if fields.pop("labels", None):
        fields["label"] = {"type": "array", "items": {"type": "string", "pattern": "="}}
    parameters = [{"name": name, "in": "query", "schema": kind} for name, kind in fields.items()]
    if "{id}" in path:
        schema: Json = {"type": "integer", "minimum": 1}
        parameters.append({"name": "id", "in": "path", "required": True, "schema": schema})
    if "{name}" in path:
        schema = {"type": "string", "minLength": 1}
        parameters.append({"name": "name", "in": "path", "required": True, "schema": schema})
    return parameters
