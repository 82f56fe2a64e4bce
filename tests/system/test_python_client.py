"""The Python package: its README from an installed copy, and its calls locally and over TLS."""

import os
import pickle
import random
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import berth
import pytest
from harness import BIN, Berth, eventually
from registry import make_image
from remote import Remote

PACKAGE = Path(__file__).parents[2] / "clients/python"
SMALL = {"memory": "128M", "network": "none"}
DATA = random.Random(1).randbytes(3 << 20)


@pytest.fixture(scope="module")
def remote(shared_berth, registry, root_tarball, tmp_path_factory):
    image = make_image(tmp_path_factory.mktemp("image") / "oci", [root_tarball])
    registry.push(image, "library/alpine:3")
    registry.isolate(shared_berth)
    return Remote(shared_berth, registry_mirrors=registry.url)


@pytest.fixture(scope="module", params=["local", "tls"])
def client(request, remote):
    if request.param == "local":
        return berth.Client(state=remote.berth.state)
    return berth.Client(remote.url, token=remote.tokens["admin"], ca=remote.pin)


@pytest.fixture(scope="module")
def vm(client):
    with client.run("alpine:3", **SMALL) as made:
        yield made


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def test_the_types_are_those_of_the_contract():
    generated = subprocess.check_output([PACKAGE / "generate-types"], text=True)
    assert generated == (PACKAGE / "src/berth/types.py").read_text()


def test_the_readme_works_with_the_package_from_a_wheel_or_from_git(remote, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "repository/clients/python")
    git = "git init -q; git add .; git -c user.name=test -c user.email= commit -qm test"
    subprocess.run(["sh", "-ec", git], cwd=tmp_path / "repository", check=True)
    url = f"git+{(tmp_path / 'repository').as_uri()}#subdirectory=clients/python"
    offline = "--no-deps", "--no-build-isolation"
    pip("wheel", *offline, "--wheel-dir", tmp_path, url)
    pip("install", *offline, "--target", tmp_path / "installed", *tmp_path.glob("*.whl"))
    assert (tmp_path / "installed/berth/py.typed").exists()

    examples = re.findall(r"```python\n(.*?)```", (PACKAGE / "README.md").read_text(), re.S)
    assert len(examples) > 4
    given = f"URL, TOKEN, PIN = {remote.url, remote.tokens['operator'], remote.pin}\n"
    environment = remote.berth.environment | {"PYTHONPATH": str(tmp_path / "installed")}
    command = [sys.executable, "-Werror", "-c", given + "".join(examples)]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not [name for name in remote.berth("ls", "-q").split() if name.startswith("fork-")]


def test_large_input_and_both_outputs_pass_whole(vm):
    result = vm.exec("tee /dev/stderr; head -c 17m /dev/zero", input=DATA)
    assert result.stdout == DATA + bytes(17 << 20) and result.stderr == DATA
    assert vm.exec(["true"], input=DATA).exit_code == 0
    words = ["", "a b", "é\n$HOME"]
    assert vm.exec(["printf", "%s|", *words]).text == "|".join([*words, ""])
    assert vm.exec("id -u; pwd", user="builder", directory="/tmp").text == "1000\n/tmp\n"


def test_a_command_that_fails_says_how(vm):
    with pytest.raises(berth.CommandFailed, match="exited with 3: why$") as failure:
        vm.exec("echo why >&2; exit 3")
    assert pickle.loads(pickle.dumps(failure.value)).result.exit_code == 3
    with pytest.raises(berth.CommandFailed, match="timed out$"):
        vm.exec("sleep 100", timeout=1)
    for command, options, message in [
        (["absent"], {}, "absent"),
        (["echo", "a\0b"], {}, "NUL"),
        ("true", {"cwd": "/"}, "no option cwd"),
    ]:
        with pytest.raises(berth.Error, match=message):
            vm.exec(command, **options)


def test_leaving_a_stream_kills_its_command(vm):
    with vm.stream("echo $$; exec sleep 1000") as process:
        pid = int(next(iter(process)).data)
    eventually(lambda: vm.exec(f"test -e /proc/{pid}", check=False).exit_code)


def test_files_with_odd_names_pass_whole_or_not_at_all(vm, tmp_path):
    path, local = "/tmp/a b+c&d=%41#é?", tmp_path / "file"
    local.write_bytes(DATA)
    vm.upload(local, path)
    assert vm.exec(["cat", path]).stdout == DATA == vm.read(path)
    with pytest.raises(berth.Error) as failure:
        vm.download("/absent", local)
    assert failure.value.code == "file_not_found"
    assert list(tmp_path.iterdir()) == [local] and local.read_bytes() == DATA
    with pytest.raises(berth.Error, match="absent"):
        vm.write("/absent/file", DATA * 10)


def test_threads_share_a_vm_and_its_jobs(vm):
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda number: vm.detach(f"exit {number}"), range(5)))
    assert [job.wait() for job in jobs] == [*range(5)]
    endless = vm.detach("echo started; sleep 1000")
    assert next(endless.logs(follow=True)) == b"started\n"
    with pytest.raises(berth.Error) as failure:
        endless.wait(timeout=1)
    assert failure.value.code == "timed_out"
    vm.jobs()[-1].kill()
    assert endless.show()["signal"] == 9


def test_a_temporary_vm_goes_unless_something_would_be_lost(remote, tmp_path, monkeypatch):
    client = berth.Client(state=remote.berth.state)
    monkeypatch.setattr(berth.vm, "RENEWAL_S", 0.1)
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    disks = [{"file": str(tmp_path / "disk"), "controller": "nvme"}]
    with client.events() as events, client.run("alpine:3", disks=disks, **SMALL) as vm:
        assert any(event.get("method") == "PATCH" for event in events)
        vm.exec("exec 3<>/dev/nvme0n2; echo cached >&3; sleep 1000 >/dev/null 2>&1 &")
    assert (tmp_path / "disk").read_bytes().startswith(b"cached")

    with client.run("alpine:3", **SMALL) as vm, vm.fork() as kept:
        assert "expires" in kept.show()
        kept.keep()
        with pytest.raises(berth.Error, match="is kept"), vm.fork() as saved:
            saved.save()
    assert "expires" not in kept.show() | saved.show()
    for left in kept, saved:
        left.remove(force=True)
    with pytest.raises(berth.Error) as failure:
        client.vm(vm.name)
    assert failure.value.code == "vm_not_found"


def test_only_a_trusted_service_gets_the_token(remote):
    token = remote.tokens["read-only"]
    assert berth.Client(remote.url, token=token, ca=str(remote.certificate)).call("GET", "/v1/host")
    for url, given, code in [
        (remote.url, {"token": token, "ca": "sha256//" + "A" * 43 + "="}, "untrusted_service"),
        (remote.url, {"token": token}, "untrusted_service"),
        (remote.url, {"token": "wrong", "ca": remote.pin}, "unauthorized"),
        ("http://localhost:1", {"token": token}, "usage"),
    ]:
        with pytest.raises(berth.Error) as failure:
            berth.Client(url, **given).vms()
        assert failure.value.code == code


def test_a_local_service_is_started_even_in_a_long_path(tmp_path, monkeypatch):
    service = Berth(tmp_path / ("long " * 40))
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    try:
        assert berth.Client(state=service.state).vms() == []
    finally:
        service.close()
