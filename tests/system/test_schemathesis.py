"""Generated requests find no 5xx and no departure from openapi.yaml.

The daemon sits in namespaces of its own, with no network and only its own folder to write to, and
the requests come with an operator's token, which can name no path, port, URL or registry. A last
run has an admin's, for the routes that take none of those."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from contract import SPECIFICATION_PATH, operations
from harness import PATIENCE, Berth
from island import Island
from remote import Remote

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
]

EXAMPLES = 100 if "BERTH_LONG_TESTS" in os.environ else 25  # for each operation

# ENDLESS routes wait by design, and are left out. WAITING ones wait, or stop speaking HTTP, unless
# the VM is off.
ENDLESS = "/(events|start)$"
WAITING = "/(wait|console|exec|copy|files|stop|logs|keys|flush|jobs.*)$"
SLOW = "^/v1/host/(selftest|bundle)"
ADMINS = "^/v1/(tokens|host/save)"

# Schemathesis' own list lacks 413.
REFUSALS = '[checks.negative_data_rejection]\nexpected-statuses = ["4xx"]\n'


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemathesis")
    island, berth = Island(folder), Berth(folder / "state")
    berth.state.mkdir()
    (berth.state / "managed").touch()  # so that it runs no recipe
    only_own = 'mount --bind "$0" "$0" && mount -o remount,bind,ro / && exec "$@"'
    berth.wrapper = [*island.enter, "unshare", "--mount", "sh", "-c", only_own, str(folder)]
    berth.environment["BERTH_MEMORY_LIMIT"] = "1000T"
    try:
        yield Remote(berth, operator_registries="none"), island, folder
        assert island.attempts_to_leave() == 0
    finally:
        berth.close()
        island.close()
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("vm", "role", "selection"),
    [
        ("running", "operator", ["--exclude-path-regex", f"{ENDLESS}|{WAITING}|{ADMINS}|{SLOW}"]),
        ("stopped", "operator", ["--include-path-regex", WAITING]),
        ("unused", "admin", ["--include-path-regex", ADMINS]),
    ],
    ids=["most", "waiting", "admin"],
)
def test_generated_requests(served, vm, role, selection):
    remote, island, folder = served
    remote.berth.boot_guest(vm, "echo")
    if vm != "running":
        remote.berth("kill", vm)
    remote.berth.request("PUT", "/v1/images/blank", bytes(1 << 20))
    remote.berth.boot_guest(f"{vm}-spare", "echo")
    # Calls go to VMs that exist, and those that may end a VM to another than the rest.
    choices = [
        f'[[operations]]\ninclude-name = "{method} {path}"\n'
        f'parameters = {{ "path.name" = "{vm}{"-spare" * ends_it}" }}\n'
        for method, path in operations()
        if path.startswith("/v1/vms/") and method != "DELETE"
        for ends_it in [method == "PATCH" or path.endswith(("{name}/kill", "save", "pause"))]
    ]
    (folder / "schemathesis.toml").write_text(REFUSALS + "".join(choices))
    command = [*island.enter, Path(sys.executable).with_name("st"), "run", SPECIFICATION_PATH]
    command += ["--url", remote.url, "--tls-verify", remote.certificate, *selection]
    command += ["--header", f"Authorization: Bearer {remote.token(vm, role)}"]
    command += ["--checks", ",".join(CHECKS), "--max-examples", str(EXAMPLES), "--seed", "1"]
    command += ["--phases", "coverage,fuzzing"]
    command += ["--request-timeout", "120", "--suppress-health-check", "all"]
    in_folder = ["sh", "-c", 'cd "$0" && exec "$@"', folder]
    command[len(island.enter) : len(island.enter)] = in_folder
    result = subprocess.run(command, env={}, capture_output=True, text=True, timeout=6 * PATIENCE)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
