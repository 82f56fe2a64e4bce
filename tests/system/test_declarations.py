"""openapi.yaml, the flags, the help and the manual agree with the service's own tables."""

import json
import re
import socketserver
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import contract
import pytest
from contract import resolve
from harness import BIN, Berth
from manual import ROOT

ANY_TIME, PERMANENT, SECRET = 1, 2, 4  # the traits in daemon/boot/settings.c
UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40, "s": 1, "d": 86400}
BODY_LIMIT = 1 << 20


@pytest.fixture(scope="module")
def declared():
    return json.loads(subprocess.check_output([BIN / "berthd", "--describe-api"]))


@pytest.fixture(scope="module")
def settings(declared):
    return declared["routes"]["POST /v1/vms"]["body"]


def value_of(text):
    """A default or a limit, as people write it."""
    if amount := re.fullmatch(r"(\d+)([KMGTsd]?)", text):
        return int(amount[1]) * UNITS[amount[2]]
    return {"on": True, "true": True, "off": False, "false": False}.get(text, text)


def without_null(schema):
    """A schema that also takes null, as one that does not."""
    schema = dict(resolve(schema))
    choices = [resolve(one) for one in schema.get("oneOf", []) if one != {"type": "null"}]
    if len(choices) == 1:
        return {**choices[0], **schema}
    if choices or isinstance(schema["type"], list):
        types = [choice["type"] for choice in choices] or schema["type"]
        schema["type"] = " or ".join(name for name in types if name != "null")
    return schema


def check_value(where, field, schema):
    kind, low, high = field["kind"], field["min"], field["max"]
    if kind in ("size", "duration"):
        assert schema["type"] in ("integer or string", "string"), where
        if limits := re.search(r"From (\w+) to (\w+)\.", schema.get("description", "")):
            assert (value_of(limits[1]), value_of(limits[2])) == (low, high), where
        return
    assert schema["type"] == (kind if kind in ("boolean", "integer", "object") else "string"), where
    assert schema.get("enum") == (field["choices"] and field["choices"].split(", ")), where
    if kind == "integer":
        assert (schema.get("minimum"), schema.get("maximum")) == (low, high), where
    elif kind == "text":
        limits = (low, high if high <= BODY_LIMIT else None)
        assert (schema.get("minLength", 0), schema.get("maxLength")) == limits, where
    elif kind == "name":
        assert schema.get("pattern") == contract.schema_named("Name")["pattern"], where
    elif kind == "object":
        check_object(where, field["members"], schema)


def check_field(where, field, schema):
    schema = without_null(schema)
    stated = re.search(r"Default: (\w+)\.$", schema.get("description", ""))
    assert schema.get("default", stated and value_of(stated[1])) == field["default"], where
    if field["list"]:
        assert (schema["type"], schema.get("maxItems")) == ("array", field["list"]), where
        schema = without_null(schema["items"])
    elif field["map"]:
        assert (schema["type"], schema.get("maxProperties")) == ("object", field["map"]), where
        schema = without_null(schema["additionalProperties"])
    check_value(where, field, schema)


def check_object(where, table, schema):
    assert sorted(schema["properties"]) == sorted(table), where
    required = [name for name, field in table.items() if field["required"]]
    assert sorted(schema.get("required", [])) == sorted(required), where
    for name, field in table.items():
        check_field(f"{where}: {name}", field, schema["properties"][name])


def query_of(method, path):
    """A route's query parameters, as the schema of an object."""
    item = contract.specification()["paths"][path]
    listed = item.get("parameters", []) + item[method.lower()].get("parameters", [])
    parameters = [one for one in map(resolve, listed) if one["in"] == "query"]
    return {
        "required": [one["name"] for one in parameters if one.get("required")],
        "properties": {
            one["name"]: {**one["schema"], "description": one.get("description", "")}
            for one in parameters
        },
    }


def with_trait(settings, trait, present=True):
    return {name: one for name, one in settings.items() if bool(one["traits"] & trait) == present}


def test_the_specification_has_every_route_with_its_fields(declared, settings):
    assert sorted(declared["routes"]) == sorted(map(" ".join, contract.operations()))
    name = declared["routes"]["POST /v1/tokens"]["body"]["name"]
    copy = {"name": name, "snapshot": {**name, "required": False}, **with_trait(settings, ANY_TIME)}
    sharing = {**name, "kind": "boolean", "required": False, "default": False}
    fork = {**copy, "share_gpu_memory": sharing}
    # These handlers take the names out of the body, and refuse some of the settings.
    bodies = {
        "POST /v1/vms": {"name": name, **settings},
        "PATCH /v1/vms/{name}": with_trait(settings, PERMANENT, present=False),
        "POST /v1/registry/pull": {
            **declared["routes"]["POST /v1/registry/inspect"]["body"],
            **with_trait(settings, ANY_TIME),
            "name": {**name, "required": False},
            "copy": sharing,
            "engine": settings["engine"],
        },
        "POST /v1/vms/{name}/clone": copy,
        "POST /v1/vms/{name}/fork": fork,
        "POST /v1/vms/{name}/forks": {
            **{key: field for key, field in fork.items() if key != "name"},
            "names": {**name, "list": 256},
        },
    }
    for call, route in declared["routes"].items():
        method, path = call.split()
        check_object(f"{call}, query", route["query"], query_of(method, path))
        content = contract.find_operation(method, path).get("requestBody", {}).get("content", {})
        assert ("application/octet-stream" in content) == route["reads_body"], call
        schema = content.get("application/json", {"schema": {"properties": {}}})["schema"]
        check_object(f"{call}, body", bodies.get(call, route["body"]), resolve(schema))


def test_the_schema_of_each_setting_is_safe_for_generated_clients(settings):
    for name, schema in contract.schema_named("VmRequest")["properties"].items():
        schema = without_null(schema)
        assert "default" not in schema, f"a generated client would send {name} with every change"
        if field := settings.get(name):
            assert schema.get("writeOnly", False) == bool(field["traits"] & SECRET), name
            if field["kind"] in ("size", "duration"):
                assert re.search(r"From \w+ to \w+\.", schema["description"]), name


def test_the_specification_and_the_manual_list_every_error_code(declared):
    assert sorted(contract.schema_named("ErrorCode")["enum"]) == sorted(declared["errors"])
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| \S", (ROOT / "docs/errors.md").read_text(), re.M)
    assert sorted((code, int(status)) for code, status in rows) == sorted(
        declared["errors"].items()
    )


def machine_flags(berth, command):
    """From the help: each flag's placeholder, whether it may be repeated, and its text."""
    text = berth(command, "--help").partition("Machine flags")[2]
    lines = re.findall(r"^  (?:-\w, )*--([\w-]+) ?(\S+)( \+)? +(.*)", text, re.M)
    return {name: (value, bool(repeats), meaning) for name, value, repeats, meaning in lines}


class Recorder(BaseHTTPRequestHandler):
    def do_PATCH(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response_only(204)
        self.end_headers()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return Berth(tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="module")
def fields(client):
    """The setting that each machine flag sends, as a stand-in for the service sees it."""
    flags = list(machine_flags(client, "create"))
    with socketserver.UnixStreamServer(str(client.state / "berth.sock"), Recorder) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            client("set", "vm", *(f"--{flag}=" for flag in flags))
        finally:
            server.shutdown()
    return dict(zip(flags, server.bodies[0], strict=True))


def check_default(flag, field, stated):
    """A switch that has no default may be described as off."""
    value = stated and value_of(stated[1])
    is_unset_switch = field["kind"] == "boolean" and field["default"] is None
    assert value == field["default"] or (is_unset_switch and value is False), flag


def test_each_setting_has_a_flag_whose_help_is_true(client, fields, settings):
    assert sorted([*fields.values(), "user_data"]) == sorted(settings)  # it is sent as base64
    for flag, (placeholder, repeats, meaning) in machine_flags(client, "create").items():
        field = settings[fields[flag]]
        assert repeats == bool(field["list"] or field["map"]), flag
        if field["choices"]:
            assert placeholder.split("|") == field["choices"].split(", "), flag
        check_default(flag, field, re.search(r"\((\w+)\)$", meaning))


def test_a_command_lists_only_the_flags_that_it_takes(client, fields, settings):
    for command, taken in [
        ("set", with_trait(settings, PERMANENT, present=False)),
        ("fork", with_trait(settings, ANY_TIME)),
        ("clone", with_trait(settings, ANY_TIME)),
    ]:
        listed = machine_flags(client, command)
        assert sorted(fields[flag] for flag in listed) == sorted(taken), command
        completed = {word[2:] for word in client("--complete", command, "--").split()}
        assert completed & set(fields) == set(listed), command


def test_the_manual_has_each_flag_with_its_choices_default_and_limit(fields, settings):
    table = (ROOT / "docs/cli.md").read_text().partition("## Machine flags")[2].partition("##")[0]
    found = []
    for row in re.findall(r"^\| `--.*", table, re.M):
        flags, default, meaning = (cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:4])
        for flag, placeholder in re.findall(r"`--([\w-]+) ?([^`]*)`", flags):
            found.append(flag)
            field = settings[fields[flag]]
            if field["choices"]:
                assert placeholder.split("\\|") == field["choices"].split(", "), flag
            check_default(flag, field, re.fullmatch(r"`(\w+)`", default))
            if limit := re.search(r"Up to (\d+)", meaning):
                assert int(limit[1]) == (field["list"] or field["max"]), flag
    assert sorted(found) == sorted(fields)
