"""An operator reaches the folders and ports that its token was granted, and no others."""

import json
import socket

import pytest
from harness import GUESTS
from remote import Remote

SMALL = ["--memory", "256M"]


@pytest.fixture(scope="module")
def remote(tiny):
    return Remote(tiny)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders").resolve()
    for name in ("granted/inner", "granted-not", "private"):
        (root / name).mkdir(parents=True)
    (root / "private/secret").write_text("secret")
    return root


@pytest.fixture(scope="module")
def port():
    """Held for TCP, so that no other test is given it. The VMs publish it for UDP."""
    with socket.create_server(("127.0.0.1", 0)) as held:
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def client(remote, root, port):
    token = remote.token("ci", "operator", "--folder", root / "granted", "--ports", port)
    remote.restart()  # so that every test uses the grants as they were stored
    return remote.client(token)


@pytest.fixture
def vm(remote, client):
    client("create", "vm", "--image", "tiny", *SMALL)
    yield "vm"
    client("rm", "--force", *client("ls", "-q").split())


def test_grants_are_listed(remote, client, root, port):
    tokens = remote.berth.call("GET", "/v1/tokens")["tokens"]
    [token] = [token for token in tokens if token["name"] == "ci"]
    assert token["ports"] == f"{port}-{port}" and token["folders"][0].endswith(f"{root}/granted")
    row = next(line for line in remote.berth("token", "ls").splitlines() if line.startswith("ci "))
    assert f"{root}/granted" in row and str(port) in row


def test_a_job_uses_a_granted_folder_and_port(client, root, port):
    flags = ["--share", f"{root}/granted/inner:/work", "--publish", f"{port}:53/udp"]
    client("run", "tiny", *SMALL, *flags, "--", "sh", "-c", "echo made >/work/file")
    assert (root / "granted/inner/file").read_text() == "made\n"


def test_no_call_goes_beyond_the_grants(remote, client, vm, root, port):
    def share(folder, **more):
        return {"folder": f"{root}/{folder}", "mount_point": "/m", **more}

    def forward(host_port):
        return {"host_port": host_port, "guest_port": 80, "granted": True}

    refused = [
        *({"shares": [share(to)]} for to in ("", "private", "granted-not", "granted/../private")),
        {"shares": [share("granted"), share("private", mount_point="/n")]},
        {"shares": [share("private", within=str(root))]},
        *({"publish": [forward(other)]} for other in (0, port - 1, port + 1, port + 65536, None)),
        {"publish": [forward(port), forward(port + 1)]},
        {"allow_host": [port]},
        {"kernel": f"{root}/granted/kernel"},
        {"disks": [{"file": f"{root}/granted/disk"}]},
    ]
    calls = [
        ("POST", "/v1/vms", {"name": "new", "image": "tiny"}),
        ("PATCH", "/v1/vms/vm", {}),
        ("POST", "/v1/vms/vm/fork", {"name": "new"}),
        ("POST", "/v1/vms/vm/forks", {"names": ["new"]}),
        ("POST", "/v1/vms/vm/clone", {"name": "new"}),
    ]
    token = client.environment["BERTH_TOKEN"]
    for method, target, body in calls:
        for settings in refused:
            reply = remote.request(token, method, target, body | settings)
            assert reply.json.get("code") == "forbidden", (target, settings)
    assert f"{root}/granted" in client.fails("set", vm, "--share", f"{root}/private:/m")
    assert f"from {port} to {port}" in client.fails("set", vm, "--publish", "80")
    assert "may not" in remote.client().fails("set", vm, "--share", f"{root}/granted:/m")


def test_links_do_not_lead_out_of_a_granted_folder(remote, client, vm, root):
    swapped = root / "granted/swapped"
    swapped.mkdir()
    share = {"folder": str(swapped), "mount_point": "/m", "within": "/"}
    token = client.environment["BERTH_TOKEN"]
    assert remote.request(token, "PATCH", "/v1/vms/vm", {"shares": [share]}).status == 200
    client("clone", vm, "clone")

    complaints = set()
    swapped.rmdir()
    for target in ("private", "absent"):
        swapped.symlink_to(root / target)
        assert "may not" in client.fails("set", vm, "--share", f"{swapped}:/m")
        complaints.add(client.fails("start", vm))
        assert "within" in client.fails("start", "clone", "--warm")
        assert "within" in client.fails("fork", vm, "fork")
        swapped.unlink()
    assert len(complaints) == 1 and "within" in complaints.pop()


def test_copies_of_a_vm_get_no_more_of_the_host(remote, client, vm, root, port, tmp_path):
    flags = ["--publish", f"{port}:53/udp", "--share", f"{root}/granted:/m", "-v", "cache:/c"]
    client("set", vm, *flags)
    remote.client()("clone", vm, "clone")
    assert remote.berth.show("clone")["publish"] == []
    assert remote.berth.show("clone")["shares"] == remote.berth.show(vm)["shares"]

    remote.berth("create", "small", "--kernel", GUESTS / "echo.elf", *flags)
    client("export", "small", tmp_path / "export")
    imported = json.loads(client("import", tmp_path / "export", "imported", "--json"))
    assert not any(imported.get(setting) for setting in ("publish", "shares", "volumes"))


def test_grants_that_make_no_sense_are_refused(remote, root):
    def complaint(*flags):
        return remote.berth.fails("token", "create", "bad", *flags)

    for ports in ("0", "9-8", "1-65536", "80-", "+80", "80--1", "1,2", "80-+90"):
        assert "such as 8000-8099" in complaint(f"--ports={ports}"), ports
    assert "absent" in complaint("--folder", root / "absent")
    assert "not a folder" in complaint("--folder", root / "private/secret")
    assert "operator only" in complaint("--role", "read-only", "--folder", root)
    for folder in (remote.berth.state.parent, remote.berth.state, remote.berth.state / "vms"):
        assert "state folder" in complaint("--folder", folder)
