"""The protocol for one pair of spaces, as an OpenAPI document and as a page that needs no other."""

import html
import json
from typing import Any

from gymnasium import Space, spaces

from rlcore import __version__
from rlcore_deploy.protocol.messages import MAX_ID_LENGTH

_REFUSALS = {
    "400": "The body is no JSON, or a field is unknown, missing or does not fit.",
    "401": "The token is missing or wrong.",
    "403": "The Host is not loopback's, or a web page sent the request.",
    "408": "The body did not arrive in time.",
    "409": "The episode has ended, timed out, is unknown, or is at another step.",
    "413": "The body is too large.",
    "415": "The Content-Type is not application/json.",
    "429": "Too many episodes are open, or too many requests wait.",
    "503": "The server is stopping. Send the request again.",
}


def _schema(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        parts = {str(key): _schema(part) for key, part in space.items()}
        return {"type": "object", "properties": parts, "required": list(parts)}
    if isinstance(space, spaces.Tuple):
        if not space.spaces:  # The place of a part that the policy does not read.
            return {}
        lengths = {"minItems": len(space), "maxItems": len(space)}
        return {"type": "array", "prefixItems": [_schema(part) for part in space], **lengths}
    if isinstance(space, spaces.Sequence):
        return {} if space.stack else {"type": "array", "items": _schema(space.feature_space)}
    if isinstance(space, spaces.Graph):
        fields = {name: {"type": ["array", "null"]} for name in spaces.GraphInstance._fields}
        return {"type": "object", "properties": fields, "required": ["nodes"]}
    assert space.dtype is not None
    kinds = {"f": "number", "b": "boolean"}
    schema: dict[str, Any] = {"type": kinds.get(space.dtype.kind, "integer")}
    if isinstance(space, spaces.Discrete):
        schema |= {"minimum": int(space.start), "maximum": int(space.start + space.n - 1)}
    for size in reversed(space.shape or ()):
        schema = {"type": "array", "items": schema, "minItems": int(size), "maxItems": int(size)}
    return schema


def _content(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _one_field(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: schema}, "required": [name]}


def document(observations: Space[Any], actions: Space[Any], has_token: bool) -> dict[str, Any]:
    fields: dict[str, tuple[dict[str, Any], str]] = {
        "episode": (
            {"type": "string", "maxLength": MAX_ID_LENGTH},
            "An id of the client's choice.",
        ),
        "step": (
            {"type": "integer", "minimum": 0},
            "From 0. A step that is sent twice counts once.",
        ),
        "observation": (_schema(observations), "As GET /spaces describes it."),
        "reward": ({"type": "number"}, "What the action before earned."),
        "terminated": ({"type": "boolean"}, "The action before ended the episode for good."),
        "truncated": ({"type": "boolean"}, "The episode is cut off here, as by a time limit."),
        "action_mask": ({"type": ["array", "object"]}, "For each choice, 1 allows and 0 forbids."),
        "info": ({"type": "object"}, "For a run's info_keys, callbacks and add-ons."),
    }
    request = {
        "type": "object",
        "properties": {name: x | {"description": text} for name, (x, text) in fields.items()},
        "required": ["observation"],
        "additionalProperties": False,
    }
    action = _one_field("action", {"anyOf": [_schema(actions), {"type": "null"}]})
    error = _one_field("error", {"type": "string"})
    act = {
        "summary": "Send each observation of an episode, the last too, and get an action.",
        "requestBody": {"required": True, **_content("One observation.", request)},
        "responses": {
            "200": _content("The action, or null after the last observation.", action),
            **{status: _content(text, error) for status, text in _REFUSALS.items()},
        },
    }
    others = {
        "/spaces": "The observation_space and the action_space.",
        "/health": "The status, the policy's timestep, and counts of episodes.",
    }
    paths: dict[str, Any] = {"/act": {"post": act}}
    for path, text in others.items():
        answers = {"200": _content(text, {"type": "object"})}
        paths[path] = {"get": {"summary": text, "responses": answers}}
    whole = {"openapi": "3.1.0", "info": {"title": "rlcore", "version": __version__}}
    schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    security = {"components": schemes, "security": [{"token": []}]} if has_token else {}
    return {**whole, "paths": paths, **security}


def _table(*rows: list[str]) -> str:
    cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def page(described: dict[str, Any]) -> str:
    """The document for people. It has no script, and loads nothing."""
    parts = [
        '<!doctype html><meta charset="utf-8"><title>rlcore</title>',
        "<style>body{font-family:sans-serif;max-width:60em;margin:auto}",
        "td{padding:.3em 1em .3em 0;vertical-align:top}</style>",
        '<h1>rlcore</h1><p>This page shows the OpenAPI document <a href="openapi.json">here</a>.',
    ]
    for path, methods in described["paths"].items():
        ((method, about),) = methods.items()
        parts.append(f"<h2>{method.upper()} {path}</h2><p>{html.escape(about['summary'])}")
        if body := about.get("requestBody"):
            rows = []
            for name, x in body["content"]["application/json"]["schema"]["properties"].items():
                form = {key: value for key, value in x.items() if key != "description"}
                rows.append([name, x["description"], json.dumps(form)])
            answers = ([status, x["description"]] for status, x in about["responses"].items())
            parts += [_table(*rows), "<h3>Answers</h3>", _table(*answers)]
    return "\n".join(parts)
