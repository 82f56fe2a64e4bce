"""Requests that are wrong get a problem document and change nothing."""

import contextlib
import json
import os
import random
import stat

import contract
import pytest
from harness import GUESTS

KERNEL = str(GUESTS / "echo.elf")


@pytest.fixture(scope="module")
def service(shared_berth):
    shared_berth.call("POST", "/v1/vms", {"name": "vm", "kernel": KERNEL})
    return shared_berth


def refused(service, method, target, body=None):
    def everything():
        files = {*service.state.glob("*/**/*")} - {*service.state.glob("locks/*")}
        return files, service.call("GET", "/v1/vms")

    before = everything()
    reply = service.request(method, target, body)
    assert 400 <= reply.status < 500, reply.body
    assert everything() == before
    return reply.json


def test_the_specification_is_served(service):
    for accept, given in [("*/*", "application/yaml"), ("application/octet-stream",) * 2]:
        served = service.request("GET", "/v1/openapi.yaml", headers={"Accept": accept})
        assert served.body == contract.SPECIFICATION_PATH.read_bytes()
        assert served.headers["Content-Type"] == given


def test_the_contract_check_rejects_an_undocumented_field(service):
    body = json.dumps({**service.show("vm"), "surprise": 1}).encode()
    with pytest.raises(contract.jsonschema.ValidationError):
        contract.check_reply("GET", "/v1/vms/vm", 200, "application/json", body)


def test_the_socket_is_for_its_owner_alone(service):
    assert stat.S_IMODE((service.state / "berth.sock").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"null",
        b'{"name": "a"} x',
        b'{"name": "a", "name": "b"}',
        b'{"name": "\xff"}',
        b'{"name": "a\\u0000b"}',
        b'{"cpus": 99999999999999999999}',
        b"[" * 100000,
        '{"name": "a"}'.encode("utf-16"),
    ],
    ids=lambda body: repr(body[:20]),
)
def test_malformed_json(service, body):
    assert refused(service, "POST", "/v1/vms", body)["code"] == "malformed_json"


@pytest.mark.parametrize(
    ("settings", "code", "named"),
    [
        ({"colour": 1}, "unknown_field", "colour"),
        ({"cpus": 0}, "invalid_field", "cpus"),
        ({"cpus": 65}, "invalid_field", "64"),
        ({"cpus": "2"}, "invalid_field", "cpus"),
        ({"cpus": 1.5}, "invalid_field", "cpus"),
        ({"memory": 2048}, "invalid_field", "memory"),
        ({"memory": "lots"}, "invalid_field", "memory"),
        ({"memory": "99999999999999999999G"}, "invalid_field", "memory"),
        ({"memory": "64001K"}, "invalid_field", "memory"),
        ({"engine": "qemu"}, "invalid_field", "soft"),
        ({"kernel": "relative"}, "invalid_field", "absolute"),
        ({"kernel": "/no/such/kernel"}, "file_not_found", "/no/such/kernel"),
        ({"initrd": str(GUESTS)}, "invalid_file", str(GUESTS)),
        ({"append": "x" * 2048}, "invalid_field", "append"),
        ({"disks": {}}, "invalid_field", "disks"),
        ({"disks": [{}]}, "missing_field", "disks[0]"),
        ({"disks": [{"file": KERNEL, "speed": 1}]}, "unknown_field", "speed"),
        ({"disks": [{"file": "/no/such/disk"}]}, "file_not_found", "/no/such/disk"),
        ({"disks": [{"file": KERNEL}] * 100}, "invalid_field", "at most"),
        ({"disk_size": "1G"}, "invalid_field", "image"),
        ({"labels": {"a": 1}}, "invalid_field", "labels.a"),
        ({"labels": {"": "x"}}, "invalid_field", "labels"),
        ({"ttl": "soon"}, "invalid_field", "ttl"),
        ({"cpu_features": {"warp": True}}, None, "warp"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_settings(service, settings, code, named):
    creation = {"name": "new", "kernel": KERNEL, **settings}
    for call in (("POST", "/v1/vms", creation), ("PATCH", "/v1/vms/vm", settings)):
        problem = refused(service, *call)
        assert named in problem["detail"]
        assert code in (None, problem["code"])


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "a/b", "-a", "a b", "é", "a\n", "x" * 64])
def test_bad_names(service, name):
    problem = refused(service, "POST", "/v1/vms", {"name": name, "kernel": KERNEL})
    assert problem["code"] == "invalid_name"


@pytest.mark.parametrize(
    ("method", "target", "status", "code"),
    [
        ("GET", "/", 404, "route_not_found"),
        ("GET", "/v1/vms/vm/nothing", 404, "route_not_found"),
        ("PUT", "/v1/vms/vm", 405, "method_not_allowed"),
        ("GET", "/v1/vms/other", 404, "vm_not_found"),
        ("DELETE", "/v1/vms/vm%00", 400, "invalid_name"),
        ("DELETE", "/v1/images/..%2Fvms", 400, "invalid_name"),
        ("GET", "/v1/vms/%ff%fe", 400, "invalid_name"),
        ("DELETE", "/v1/vms/vm?froce=true", 400, "unknown_field"),
        ("DELETE", "/v1/vms/vm?force=perhaps", 400, "invalid_field"),
        ("DELETE", "/v1/vms/vm?%ff=1", 400, "unknown_field"),
        ("GET", "/v1/images/none", 404, "image_not_found"),
        ("GET", "/v1/vms/vm/stats", 409, "wrong_state"),
        ("GET", "/v1/vms/vm/console", 409, "wrong_state"),
    ],
)
def test_bad_targets(service, method, target, status, code):
    problem = refused(service, method, target)
    assert (problem["status"], problem["code"]) == (status, code)


def test_a_name_is_taken_in_any_letter_case(service):
    for name in ("vm", "VM"):
        problem = refused(service, "POST", "/v1/vms", {"name": name, "kernel": KERNEL})
        assert problem["code"] == "vm_exists"


def test_an_action_refuses_fields(service):
    assert refused(service, "POST", "/v1/vms/vm/start", {"now": True})["code"] == "unknown_field"


def test_a_pipe_as_a_file_does_not_block(service, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    problem = refused(service, "PATCH", "/v1/vms/vm", {"kernel": str(tmp_path / "pipe")})
    assert problem["code"] == "invalid_file"


def test_a_large_body_is_refused_however_it_is_sent(service):
    chunks = [b" " * 65536] * 64
    assert refused(service, "POST", "/v1/vms", b"".join(chunks))["status"] == 413
    assert refused(service, "POST", "/v1/vms", iter(chunks))["status"] == 413


def test_no_new_connection_is_overlooked_beside_idle_ones(service):
    def ask(connection):
        connection.settimeout(30)  # before the idle ones time out, which would wake the server
        connection.sendall(b"GET /v1/vms/vm HTTP/1.1\r\nHost: berth\r\n\r\n")
        assert connection.recv(65536).startswith(b"HTTP/1.1 200 ")

    with contextlib.ExitStack() as idle:
        for _ in range(24):
            ask(idle.enter_context(service.connect()))
        for _ in range(1000):
            with service.connect() as connection:
                ask(connection)


def test_a_patch_merges_and_null_resets(berth):
    first = {"name": "a", "kernel": KERNEL, "memory": "1.5g", "labels": {"x": "1", "y": "2"}}
    created = berth.call("POST", "/v1/vms", b"\xef\xbb\xbf" + json.dumps(first).encode())
    assert (created["state"], created["cpus"], created["memory"]) == ("stopped", 1, 3 << 29)
    patch = {"cpus": 2, "memory": None, "labels": {"x": None, "z": 'ü"\n'}}
    expected = {**created, "cpus": 2, "memory": 1 << 30, "labels": {"y": "2", "z": 'ü"\n'}}
    assert berth.call("PATCH", "/v1/vms/a", patch) == expected
    berth.restart_daemon()
    assert berth.call("GET", "/v1/vms") == {"vms": [expected]}


def test_random_values_in_every_setting_get_an_orderly_answer(berth):
    generator = random.Random(1)
    names = list(contract.schema_named("VmRequest")["properties"])
    names.remove("ttl")
    atoms = [None, True, 0, 1, -1, 2**63 - 1, 0.5, "", "1G", "scsi", "/", "/no", "é" * 900]

    def value(depth):
        kind = generator.randrange(4 if depth else 1)
        if kind == 2:
            return [value(depth - 1) for _ in range(generator.randrange(3))]
        if kind == 3:
            return {generator.choice([*names, "file"]): value(depth - 1)}
        return generator.choice(atoms)

    known = berth.call("POST", "/v1/vms", {"name": "a", "kernel": KERNEL})
    for _ in range(300):
        reply = berth.request("PATCH", "/v1/vms/a", {generator.choice(names): value(2)})
        assert reply.status < 500, reply.body
        known = reply.json if reply.status == 200 else known
    berth.restart_daemon()
    assert berth.show("a") == known
