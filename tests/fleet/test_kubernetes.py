"""docs/fleets.md on a real API server and kubelet. They run in a guest that has no network, so the
pods' VMs are Berth inside Berth."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest
from containers import write_busybox_root
from guest_packages import fetch_packages
from harness import BIN, PATIENCE, Berth, LinuxGuest
from manual import ROOT, blocks_of
from nomad import CACHE

pytestmark = pytest.mark.skipif(
    "BERTH_LONG_TESTS" not in os.environ, reason="set BERTH_LONG_TESTS=1 for Kubernetes"
)

WARM_UP, _, SECRET, ON_KUBERNETES = blocks_of("docs/fleets.md")[:4]
PACKAGES = """containerd containernetworking-plugins iptables etcd-server docker-registry
apache2-utils skopeo umoci openssl ca-certificates curl"""
SETUP = """
printf '#!/bin/sh\nexit 101' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /given/*.deb >&2
cp /programs/kube{ctl,let,-apiserver,-scheduler,-controller-manager} /usr/local/bin
cp -r /given/packaging /given/out /given/root.tar .
berth image import root.tar base
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Runs a script in the guest, and returns its output."""
    folder, given = tmp_path_factory.mktemp("kubernetes"), tmp_path_factory.mktemp("given")
    subprocess.run([BIN.parent / "share/berth/recipes/debian", folder], check=True)
    files = (folder / name for name in ("kernel", "initrd", "disk"))
    debian = LinuxGuest(*files, (folder / "append").read_text().strip())
    shutil.copytree(ROOT / "packaging/fleet", given / "packaging/fleet")
    shutil.copytree(ROOT / "out/dist", given / "out/dist")
    shutil.copy(ROOT / "tests/fleet/kubernetes-node", given)
    write_busybox_root(given / "root.tar")
    deb = shutil.copy(next((ROOT / "out/dist").glob("berth_*.deb")), given)

    with contextlib.closing(Berth(folder / "state")) as berth:

        def sh(script):
            flags = ["--env", "REGISTRY=10.99.0.1:5000", "--dir", "/root"]
            bash = ["bash", "-euo", "pipefail", "-c", script]
            return berth("exec", "node", *flags, "--", *bash, timeout=4 * PATIENCE)

        shares = [
            "--share",
            f"{given}:/given:ro",
            "--share",
            f"{CACHE}/kubernetes/bin:/programs:ro",
        ]
        size = ["--cpus", 2, "--memory", "3G"]
        berth.boot(
            "node", *debian.flags, "--image", debian.disk, "--network", "none", *shares, *size
        )
        berth("wait", "node")
        fetch_packages(berth, "node", given, deb, *PACKAGES.split())
        sh(SETUP)
        sh("/given/kubernetes-node")
        yield sh
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def page(node):
    """What the warmed-up VM serves."""
    first, *_, last = node(WARM_UP).splitlines()[1:]
    assert first == last
    return first


def test_the_manuals_job_and_deployment_run_and_leave_nothing(node, page):
    node(SECRET)
    lines = node(ON_KUBERNETES).splitlines()
    assert sorted(line for line in lines if page in line) == [f"{n} {page}" for n in range(3)]
    pods = "kubectl get pods -l app=berth-service -o jsonpath="
    addresses = node(pods + "{..status.podIP}").split()
    assert [node(f"curl -s {address}:8080").strip() for address in addresses] == [page] * 2
    assert node(pods + "{..restartCount}") == "0 0"
    assert node("pgrep -c -u 65532 -x berth") == "2\n"
    node("kubectl delete deployment/berth-service job/berth-batch --cascade=foreground")
    assert node("pgrep -u 65532 berth || true") == ""


def test_a_standalone_vm_fits_its_cgroup_and_is_inside_it(node):
    run = "berth run --standalone base -- sh -c 'nproc; free; echo up; sleep 1000'"
    limits = "-p MemoryMax=400M -p CPUQuota=90% -p StandardOutput=file:/tmp/seen"
    node(f"systemd-run --unit task --setenv HOME {limits} {run}")
    seen = node(
        "until grep -q up /tmp/seen; do systemctl -q is-active task; sleep 1; done; cat /tmp/seen"
    )
    assert seen.startswith("1\n") and 256 < int(re.search(r"Mem: +(\d+)", seen)[1]) >> 10 <= 304
    assert "--worker" in node("systemd-cgls --full --unit task")
