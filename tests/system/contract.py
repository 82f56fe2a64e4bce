"""Checks real replies against openapi.yaml."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema
import yaml

SPECIFICATION_PATH = Path(__file__).parents[2] / "openapi.yaml"
METHODS = ("get", "put", "post", "patch", "delete")


@cache
def specification() -> Any:
    return yaml.safe_load(SPECIFICATION_PATH.read_text())


def resolve(node: Any) -> Any:
    """The node with what its $ref names, and the parts of its allOf, merged in."""
    if "allOf" in node:
        parts = [resolve(part) for part in node["allOf"]]
        return {
            "type": "object",
            "required": [name for part in parts for name in part.get("required", [])],
            "properties": {k: v for part in parts for k, v in part["properties"].items()},
        }
    if "$ref" not in node:
        return node
    target = specification()
    for part in node["$ref"].split("/")[1:]:
        target = target[part]
    return {**resolve(target), **{key: value for key, value in node.items() if key != "$ref"}}


def schema_named(name: str) -> Any:
    return resolve(specification()["components"]["schemas"][name])


def closed(schema: Any) -> Any:
    """Clients must allow fields that the file does not list; the service must not send any."""
    schema = dict(resolve(schema))
    if "properties" in schema:
        schema["properties"] = {key: closed(value) for key, value in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    for key in ("oneOf", "anyOf"):
        if key in schema:
            schema[key] = [closed(choice) for choice in schema[key]]
    return schema


def operations() -> list[tuple[str, str]]:
    paths = specification()["paths"]
    return [(method.upper(), path) for path in paths for method in METHODS if method in paths[path]]


def find_operation(method: str, target: str) -> Any:
    for template, item in specification()["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), target.split("?")[0]):
            return item.get(method.lower())
    return None


def check_reply(method: str, target: str, status: int, content_type: str, body: bytes) -> None:
    call = f"{method} {target} answered {status} ({content_type})"
    operation = find_operation(method, target)
    responses = operation["responses"] if operation else {}
    if listed := responses.get(str(status), responses.get(f"{status // 100}XX")):
        response = resolve(listed)
    else:
        assert status >= 400, f"{call}, which openapi.yaml does not list"
        response = specification()["components"]["responses"]["Problem"]
    if "content" not in response:
        assert not body, f"{call} with a body"
        return
    assert content_type in response["content"], f"{call}, a type that openapi.yaml does not list"
    schema = response["content"][content_type].get("schema")
    if schema and "json" in content_type:
        validator = jsonschema.Draft202012Validator(closed(schema))
        for document in body.splitlines() if content_type.endswith("ndjson") else [body]:
            validator.validate(json.loads(document))
    if status >= 400:
        assert json.loads(body)["status"] == status
        assert json.loads(body)["code"] in schema_named("ErrorCode")["enum"]
