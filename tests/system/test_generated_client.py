"""A client that openapi-python-client generates makes every call that is not a stream."""

import importlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import contract
import pytest
from appliances import OVF
from remote import Remote

STREAMS = {"followEvents", "attachConsole", "openExecStream", "openCopyStream"}


def snake_case(name):
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The package, and what the generator printed."""
    folder, tools = tmp_path_factory.mktemp("client"), Path(sys.executable).parent
    command = [tools / "openapi-python-client", "generate", "--meta", "none"]
    command += ["--path", contract.SPECIFICATION_PATH, "--output-path", folder / "berth_client"]
    environment = {**os.environ, "PATH": f"{tools}:{os.environ['PATH']}"}  # it runs ruff
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        package = importlib.import_module("berth_client")
    importlib.import_module("berth_client.models")
    return package, result.stdout + result.stderr


class Api:
    """Calls by operationId. A problem is returned like any other result."""

    def __init__(self, package, remote):
        self.models, self.file_type = package.models, package.types.File
        self.called = set()
        self.client = package.AuthenticatedClient(
            remote.url,
            token=remote.tokens["admin"],
            verify_ssl=remote.tls_context(),
            raise_on_unexpected_status=True,
            httpx_args={"trust_env": False},
        )

    def attempt(self, operation, *path, **arguments):
        name = "exec_" if operation == "exec" else snake_case(operation)
        module = importlib.import_module(f"berth_client.api.default.{name}")
        return module.sync_detailed(*path, client=self.client, **arguments).parsed

    def __call__(self, operation, *path, **arguments):
        result = self.attempt(operation, *path, **arguments)
        assert not isinstance(result, self.models.Problem), result
        self.called.add(operation)
        return result

    def file(self, data):
        return self.file_type(io.BytesIO(data))


@pytest.fixture
def api(generated, berth):
    calls = Api(generated[0], Remote(berth))
    with calls.client:
        yield calls


def test_the_generator_leaves_out_only_a_stream(generated):
    with_progress = "appliances images images/{name}/push registry/pull registry/retract"
    with_progress += " vms/{name}/push"
    assert sorted(re.findall("WARNING.*", generated[1])) == [
        f"WARNING parsing POST /v1/{path} within default." for path in with_progress.split()
    ]
    assert "Unsupported content_type application/x-ndjson" in generated[1]


def host_calls(api):
    m = api.models
    assert api("getHost").caller.role == m.Role.ADMIN
    assert api("getSpecification").payload.read() == contract.SPECIFICATION_PATH.read_bytes()
    assert "berth_build_info" in api("getMetrics")
    assert any(engine.passed for engine in api("testHost").engines)
    assert api("bundleHost").cpuid
    token = api("createToken", body=m.CreateTokenBody(name="new", ttl="1h"))
    assert token.role == m.Role.OPERATOR and token.secret and token.expires > token.created
    assert "new" in [token.name for token in api("listTokens").tokens]
    api("revokeToken", "new")
    problem = api.attempt("revokeToken", "new")
    assert (problem.status, problem.code) == (404, m.ErrorCode.TOKEN_NOT_FOUND)


def image_calls(api, disk):
    m = api.models
    assert api("uploadImage", "sent", body=api.file(disk.read_bytes())).size == disk.stat().st_size
    assert api("createImage", body=m.ImageRequest(name="copied", file=str(disk))).name == "copied"
    assert api("getImage", "sent").format_ == m.Format.RAW
    assert (
        api("exportImage", "sent", format_=m.ExportImageFormat.RAW).payload.read()
        == disk.read_bytes()
    )
    api("removeImage", "copied")
    assert [image.name for image in api("listImages").images] == ["sent"]


def appliance_calls(api, folder):
    (folder / "vm.ovf").write_text(OVF.format(href="disk"))
    vm = api("importAppliance", body=api.models.ApplianceRequest(file=str(folder / "vm.ovf")))
    assert (vm.name, vm.cpus, vm.mac) == ("router", 2, "00:50:56:aa:bb:cc") and vm.warnings
    api("removeVm", "router")


def guest_calls(api, name):
    m = api.models
    assert api("waitForVm", name, timeout="5m").state == m.State.RUNNING
    outcome = api("exec", name, body=m.Command(["sh", "-c", "cat; exit 3"], stdin="ü"))
    assert (outcome.exit_code, outcome.stdout) == (3, "ü")
    data = bytes(range(256)) * 1000
    api("putFile", name, path="/tmp/a b&c", body=api.file(data))
    assert api("getFile", name, path="/tmp/a b&c").payload.read() == data
    api("typeOnConsole", name, body=api.file(b"echo typed-$((6*7))\n"))
    api("waitForVm", name, log="typed-42")
    assert "typed-42" in api("getLog", name)
    assert api("getStats", name).counters.additional_keys


def job_calls(api, name):
    m = api.models
    job = api("startJob", name, body=m.JobRequest(["sh", "-c", "echo out; exit 3"]))
    assert api("waitForJob", name, job.id).exit_code == 3
    assert api("getJobLog", name, job.id).payload.read() == b"out\n"
    endless = api("startJob", name, body=m.JobRequest(["cat"], interactive=True))
    assert api("getJob", name, endless.id).state == m.JobState.RUNNING
    assert api("killJob", name, endless.id).signal == 9
    assert [one.id for one in api("listJobs", name).jobs] == [job.id, endless.id]


def space_calls(api, name):
    m = api.models
    api("changeVm", name, body=m.Settings(volumes=[m.VolumeMount(v, f"/{v}") for v in "ab"]))
    api("flushVm", name)
    assert [volume.vms for volume in api("listVolumes").volumes] == [[name], [name]]
    assert ("vm", name) in [(item.kind, item.name) for item in api("getSpace").items]
    api("changeVm", name, body=m.Settings(volumes=None))
    api("removeVolume", "a")
    assert api("prune", body=m.PruneBody(volumes=True)).volumes == ["b"]


def network_calls(api, name):
    m = api.models
    assert api("createNetwork", body=m.CreateNetworkBody("lab")).members == []
    joined = api("changeVm", name, body=m.Settings(join=[m.Join("lab")]))
    assert api("getNetwork", "lab").members[0].address == joined.addresses[0].ipv4
    api("changeVm", name, body=m.Settings(join=None))
    api("removeNetwork", "lab")
    assert api("listNetworks").networks == []


def registry_calls(api, registry):
    m = api.models
    host = registry.url.removeprefix("http://")
    vm, image = m.RegistryPlace(f"{host}/team/vm:1"), m.RegistryPlace(f"{host}/team/image:1")
    assert api("pushImage", "sent", body=m.PushRequest(image)).sent > 0
    pushed = api("pushVm", "pc", body=m.VmPushRequest(vm))
    assert api("inspectReference", body=m.InspectRequest(vm)).digest == pushed.digest
    assert api("pullVm", body=m.PullRequest(vm, name="pulled")).state == m.State.STOPPED
    api("removeVm", "pulled")
    api("retract", body=m.PushRequest(vm))
    assert api.attempt("inspectReference", body=m.InspectRequest(vm)).code == "unknown_image"


def snapshot_calls(api, name):
    m = api.models
    assert api("takeSnapshot", name, body=m.TakeSnapshotBody("s")).has_memory
    assert api("getSnapshot", name, "s").current
    assert [snapshot.name for snapshot in api("listSnapshots", name).snapshots] == ["s"]
    assert api("restoreSnapshot", name, "s").snapshot == "s"
    assert api("forkVm", name, body=m.ForkRequest("fork", snapshot="s")).forked_from.vm == name
    [twin] = api("forkVmMany", name, body=m.ForkManyRequest(["twin"], snapshot="s")).vms
    api("removeVm", twin.name, force=True)
    assert api("cloneVm", name, body=m.CloneRequest("clone", snapshot="s")).state == m.State.SAVED
    assert api("renameVm", "clone", body=m.RenameVmBody("renamed")).name == "renamed"
    api("removeVm", "renamed", force=True)
    api("removeSnapshot", name, "s")
    assert api("verifyVm", name).damage == []
    copy = api("importVm", name="copy", body=api("exportVm", name))
    assert (copy.name, copy.state) == ("copy", m.State.SAVED)
    assert api.attempt("removeVm", "copy").status == 409
    assert api("removeVm", "copy", force=True, report=True).dropped
    assert api("removeVm", "fork", force=True) is None


def test_every_call(api, busybox, registry, tmp_path):
    m = api.models
    host_calls(api)
    (tmp_path / "disk").write_bytes(bytes(510) + b"\x55\xaa" + bytes((1 << 20) - 512))
    image_calls(api, tmp_path / "disk")
    appliance_calls(api, tmp_path)

    boot = {"kernel": str(busybox.kernel), "initrd": str(busybox.initrd), "append": busybox.append}
    vm = api("createVm", body=m.VmRequest("vm", memory="192M", network=m.Network.NONE, **boot))
    assert (vm.name, vm.state, vm.memory) == ("vm", m.State.STOPPED, 192 << 20)
    assert api("changeVm", "vm", body=m.Settings(autostart=False)).autostart is False
    assert api("startVm", "vm").worker.pid
    guest_calls(api, "vm")
    job_calls(api, "vm")
    space_calls(api, "vm")
    snapshot_calls(api, "vm")
    for operation, state in [
        ("pauseVm", "paused"),
        ("resumeVm", "running"),
        ("saveVm", "saved"),
        ("restoreVm", "running"),
        ("stopVm", "stopped"),
    ]:
        assert api(operation, "vm").state == state

    api("createVm", body=m.VmRequest("pc", image="sent", memory="64M", firmware=m.Firmware.BIOS))
    network_calls(api, "pc")
    registry_calls(api, registry)
    api("startVm", "pc")
    api("waitForVm", "pc", log="Booting from Hard Disk")
    assert api("getScreenshot", "pc").payload.read().startswith(b"\x89PNG")
    api("typeKeys", "pc", body=m.TypeKeysBody(""))
    api("saveHost")
    assert [vm.name for vm in api("listVms", state=[m.State.SAVED]).vms] == ["pc"]
    assert api("killVm", "pc").state == api("getVm", "pc").state == m.State.STOPPED

    operations = [contract.find_operation(*call)["operationId"] for call in contract.operations()]
    assert api.called == set(operations) - STREAMS


def test_a_change_and_a_fork_set_only_what_they_name(api, berth):
    m = api.models
    flags = ["--cpus", 2, "--network", "none", "--engine", "soft", "--on-reboot", "stop"]
    flags += ["--controller", "scsi", "--cache", "on", "--label", "kept=1", "--ttl", "1h"]
    berth.boot_guest("vm", "echo", *flags)
    names = contract.schema_named("Settings")["properties"]

    def settings(name):
        shown = berth.show(name)
        return {key: shown[key] for key in names if shown.get(key, []) != []}

    def labels(**changes):
        return m.LiveSettingsLabelsType0.from_dict(changes)

    before = settings("vm")
    api("forkVm", "vm", body=m.ForkRequest("fork", labels=labels(own="2")))
    assert settings("fork") == {**before, "labels": {"kept": "1", "own": "2"}}
    api("changeVm", "vm", body=m.Settings(labels=labels(running="3")))
    berth("kill", "vm")
    api("changeVm", "vm", body=m.Settings(labels=labels(running=None, stopped="4")))
    after = {**before, "labels": {"kept": "1", "stopped": "4"}}
    assert settings("vm") == after
    api("changeVm", "vm", body=m.Settings(network=None, cpus=None))
    assert settings("vm") == {**after, "network": "nat", "cpus": 1}


def test_a_new_vm_gets_the_defaults_of_its_profile(api, tmp_path):
    m = api.models
    (tmp_path / "install.iso").write_bytes(bytes(1 << 20))
    disks = [m.Disk(str(tmp_path / "install.iso"))]
    vm = api("createVm", body=m.VmRequest("vm", profile=m.Profile.WINDOWS, disks=disks))
    assert (vm.cpus, vm.memory) == (2, 4 << 30)
    assert (vm.disks[0].cdrom, vm.disks[0].controller) == (True, m.Controller.SATA)


def test_a_client_reads_an_error_code_of_a_later_release(generated):
    problem = {"type": "about:blank", "title": "", "status": 409, "code": "later", "detail": ""}
    assert generated[0].models.Problem.from_dict(problem).code == "later"


def test_a_client_that_accepts_every_type_gets_a_document(berth, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    accepted = {"Accept": "application/json, application/x-ndjson, application/problem+json"}
    image = {"name": "copy", "file": str(tmp_path / "disk")}
    assert berth.request("POST", "/v1/images", image, accepted).status == 201
