"""The guest that a container image becomes: what its programs find, and how it starts and ends."""

import http.server
import shutil
import threading

import pytest
from containers import KIT, debian_root
from harness import eventually, kernel_warnings
from python_project import check_pytest_runs, python_registry


@pytest.fixture
def service(tiny):
    yield tiny
    for name in tiny("ls", "--quiet").split():
        tiny("rm", "--force", name)


def sh(berth, script, name="vm"):
    return berth("exec", name, "--", "sh", "-ec", script).strip()


@pytest.fixture
def site():
    """The port of a server on the host's loopback, which says "hello"."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def test_a_project_is_tested_in_an_image_from_docker_hubs_mirror(berth, tmp_path):
    with python_registry(tmp_path) as registry:
        registry.stand_in_for_hub(berth)
        check_pytest_runs(berth, "python:3.13", tmp_path / "project")
    assert berth("run", "python:3.13", input=b"print(6 * 7)") == "42\n"
    assert berth("ls", "--quiet") == ""


def test_programs_find_what_a_container_has(service, site):
    service.boot("vm", "--image", "tiny", "--memory", "256M", "--allow-host", site)
    assert sh(service, f"wget -qO- http://10.0.2.2:{site}") == "hello"
    assert sh(service, "cat /etc/resolv.conf") == "nameserver 10.0.2.3"
    assert sh(service, "echo $HOSTNAME; hostname -i").split() == ["vm", "127.0.1.1"]
    as_user = """echo text >/dev/shm/file; cat /dev/shm/file >/dev/stdout
        httpd -p 80 -h /dev/shm; wget -qO- http://localhost/file; ls /dev/pts/ptmx /dev/fd/0"""
    output = service("exec", "vm", "--user", "builder", "--", "sh", "-ec", as_user)
    assert output.split() == ["text", "text", "/dev/fd/0", "/dev/pts/ptmx"]
    orphan = sh(service, "sleep 1000 >/dev/null 2>&1 & echo $!")
    sh(service, f"kill {orphan}; while [ -e /proc/{orphan} ]; do sleep 0.05; done")
    sh(service, "mkdir /a /b /c /d; mount -t overlay -o lowerdir=/a,upperdir=/b,workdir=/c x /d")
    assert kernel_warnings(sh(service, "dmesg -r")) == []


def test_the_kernel_keeps_its_defences(service):
    service.boot("vm", "--image", "tiny", "--memory", "256M")
    log = sh(service, "dmesg")
    for sign in ["heap alloc:on", "apparmor", "landlock", "no W+X pages found", "audit_enabled"]:
        assert sign in log
    assert "mitigations" not in sh(service, "cat /proc/cmdline")
    assert sh(service, "cat /proc/sys/kernel/tainted") in ("0", "4")  # 4 is about the host's CPU
    # The kernel's place is random, so it is elsewhere in one of a few more boots.
    place = "grep -w _stext /proc/kallsyms"
    first = sh(service, place)
    run = ["run", "tiny", "--cold", "--memory", "256M", "--", "sh", "-c", place]
    assert any(service(*run).strip() != first for _ in range(4))


def test_the_kernels_source_is_named(service):
    version = service("run", "tiny", "--memory", "256M", "--", "uname", "-r").partition("+")[0]
    assert f"https://snapshot.debian.org/package/linux/{version}-" in (KIT / "SOURCE").read_text()


def test_a_guest_ends_in_order_and_keeps_its_files(service):
    service.boot("vm", "--image", "tiny", "--memory", "256M")
    script = """trap 'sleep 0.2; echo saving; echo saved >>/note; exit' TERM
        touch /dev/shm/begun; sleep 1000 & wait"""

    def has_begun():
        result = service.run("exec", "vm", "--", "ls", "/dev/shm")
        return None if result.returncode else result.stdout == b"begun\n"

    for end in [["restart", "vm"], ["exec", "vm", "--", "reboot"]]:
        service("exec", "vm", "--detach", "--", "sh", "-c", script)
        eventually(has_begun)
        service.run(*end)
        eventually(lambda: has_begun() is False)
        assert "recovery" not in sh(service, "dmesg")
    assert sh(service, "cat /note; hostname").split() == ["saved", "saved", "vm"]
    service.run("exec", "vm", "--", "poweroff")
    assert service.wait_stopped("vm")["code"] == "power_off"


@pytest.mark.parametrize("controller", ["nvme", "scsi", "sata"])
def test_the_root_is_found_and_fills_its_disk(service, controller):
    flags = ["--cold", "--memory", "256M", "--disk-size", "40G", "--controller", controller]
    output = service("run", "tiny", *flags, "--", "df", "-m", "/")
    assert 39 << 10 < int(output.split()[-5]) <= 40 << 10


def test_the_agent_comes_back_and_finds_its_jobs(service):
    service.boot("vm", "--image", "tiny", "--memory", "256M")
    script = "read _ _ _ listener _ </proc/$PPID/stat; kill -9 $listener; read _; exit 3"
    job = service("exec", "vm", "--detach", "--interactive", "--", "sh", "-c", script).strip()
    assert service.run("job", "attach", job, input=b"\n").returncode == 3


def test_docker_runs_in_a_guest(service, root_tarball, site, tmp_path):
    shutil.copy(root_tarball, tmp_path / "root.tar")
    (tmp_path / "Dockerfile").write_text("FROM inner\nRUN echo built >/tmp/index.html\n")
    service("image", "import", debian_root("docker.io", "docker-cli"), "docker")
    service.boot("vm", "--image", "docker", "--allow-host", site, "-v", f"{tmp_path}:/src")
    service("exec", "vm", "--detach", "--", "dockerd")
    script = f"""until docker version >/dev/null 2>&1; do sleep 0.2; done
        docker import /src/root.tar inner >&2
        docker build --tag built /src >&2
        docker network create private >&2
        docker run -d --name web --network private -p 8080:80 -m 64m built httpd -f -h /tmp >&2
        docker exec web cat /sys/fs/cgroup/memory.max
        docker run --rm --network private inner sh -ec '
            wget -qO- web; wget -qO- 10.0.2.15:8080; wget -qO- 10.0.2.2:{site}'"""
    assert sh(service, script).split() == [str(64 << 20), "built", "built", "hello"]
