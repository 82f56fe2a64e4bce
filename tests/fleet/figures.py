"""The time from submitting a Nomad job to its first output, and the bytes that its host fetches."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from containers import debian_root, write_busybox_root
from harness import eventually
from nomad import REGISTRY, Cluster

SAMPLES = 5
BATCH = "packaging/fleet/batch.nomad.hcl"
PLAIN_JOB = """job "berth-batch" {
  type = "batch"
  task "vm" {
    driver = "raw_exec"
    config { command = "uname" }
  }
}"""
# Random bytes stand for a model's weights, which do not compress either.
LOAD = "head -c 256M /dev/urandom >/dev/shm/weights"


def sample(cluster: Cluster, job: str, has_blobs: bool) -> tuple[float, int]:
    (client,) = cluster.clients
    if not has_blobs:
        client.sh("berth prune; kill $(cat $BERTH_STATE/berthd.pid)")
    logs = client.folder / "nomad/alloc"
    old, bytes_before = set(logs.glob("*/alloc/logs/vm.stdout.0")), client.bytes_served()
    start = time.perf_counter()
    cluster.server.sh(f"nomad job run -detach {job}")
    eventually(
        lambda: any(x.stat().st_size for x in {*logs.glob("*/alloc/logs/vm.stdout.0")} - old)
    )
    seconds = time.perf_counter() - start
    eventually(lambda: time.sleep(0.3) or not cluster.allocations("berth-batch", "running"))
    cluster.server.sh("nomad job stop -detach -purge berth-batch; sleep 1")
    return seconds, client.bytes_served() - bytes_before


def print_row(cluster: Cluster, title: str, job: str, has_blobs: bool) -> None:
    seconds, sizes = zip(*(sample(cluster, job, has_blobs) for _ in range(SAMPLES)), strict=True)
    megabytes = statistics.median(sizes) / 1e6
    print(f"| {title} | {statistics.median(seconds):.2f} | {megabytes:.3g} |", flush=True)


def measure(cluster: Cluster, title: str, root: Path, memory: int, warm_up: str) -> None:
    vm = f"oci://{REGISTRY}/figures/{memory}:1"
    cluster.server.sh(
        f"""berth image import {root} image{memory}
        berth create vm --image image{memory} --memory {memory}M; berth start vm
        berth exec vm -- sh -c '{warm_up}'; berth export vm {vm} --with-memory"""
    )
    job = f"-var vm={vm} -var script=uname -var memory={memory + 128} {BATCH}"
    print_row(cluster, f"{title}, on a host without its blobs", job, False)
    print_row(cluster, f"{title}, on a host with them", job, True)
    child = cluster.server.sh(
        f"""berth run {vm} --name child --detach -- sleep inf >/dev/null; sleep 5
        berth export child {vm}0 --with-memory --json; berth rm --force vm child"""
    )
    print(f"| {title}: pushing a copy 5 s later | | {json.loads(child)['sent'] / 1e6:.3g} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(folder := Path(name), 1) as cluster:
        (folder / "plain.hcl").write_text(PLAIN_JOB)
        print("| Job | To its first output, s | Blobs moved, MB |\n|---|---|---|")
        print_row(cluster, "`uname` on the host, without Berth", str(folder / "plain.hcl"), True)
        measure(cluster, "BusyBox", write_busybox_root(folder / "root.tar"), 128, "true")
        measure(
            cluster,
            "Debian and Python with 256 MiB of data",
            debian_root("python3-pytest"),
            768,
            LOAD,
        )


if __name__ == "__main__":
    main()
