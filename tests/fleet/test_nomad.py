"""docs/fleets.md on a real Nomad cluster. Without BERTH_LONG_TESTS, it is a short form."""

import os
import signal
import time

import pytest
from containers import write_busybox_root
from harness import PATIENCE, eventually
from manual import blocks_of
from nomad import REGISTRY, Cluster

LONG = "BERTH_LONG_TESTS" in os.environ
VM = f"oci://{REGISTRY}/team/web:1"
WARM_UP, ON_NOMAD = blocks_of("docs/fleets.md")[:2]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nomad")
    with Cluster(folder, 3 if LONG else 2) as made:
        made.server.environment["REGISTRY"] = REGISTRY
        made.server.sh(f"berth image import {write_busybox_root(folder / 'root.tar')} base")
        yield made
        assert not any(host.attempts_to_leave() for host in [made.server, *made.clients])


@pytest.fixture(scope="module")
def page(cluster):
    """What the warmed-up VM serves."""
    first, *_, last = cluster.server.sh(WARM_UP).splitlines()[1:]
    assert first == last
    return first


def wait_for(probe):
    return eventually(lambda: probe() or time.sleep(0.3), 2 * PATIENCE)


def completed(cluster, count):
    def probe():
        assert not cluster.allocations("berth-batch", "failed")
        done = cluster.allocations("berth-batch", "complete")
        return len(done) == count and done

    return wait_for(probe)


def purge(cluster, *jobs):
    for job in jobs:
        cluster.server.sh(f"nomad job stop -detach -purge {job}")
    wait_for(lambda: not any(host.berth_processes() for host in cluster.clients))
    cluster.server.sh("nomad system gc")


def served_by(cluster, allocation):
    resources = cluster.get(f"allocation/{allocation['ID']}")["AllocatedResources"]
    (port,) = resources["Shared"]["Ports"]
    url = f"{port['HostIP']}:{port['Value']}"
    return wait_for(lambda: cluster.server.sh(f"curl -s -m 20 {url} || true").strip())


def test_the_manuals_jobs_run(cluster, page):
    cluster.server.sh(ON_NOMAD)
    outputs = [cluster.output_of(allocation) for allocation in completed(cluster, 3)]
    assert sorted(outputs) == [f"{index} {page}\n" for index in range(3)]
    wait_for(lambda: len(cluster.allocations("berth-service", "running")) == 2)
    for allocation in cluster.allocations("berth-service", "running"):
        assert served_by(cluster, allocation) == page
    purge(cluster, "berth-batch", "berth-service")
    assert not any(list(host.state.glob("runs/*")) for host in cluster.clients)


@pytest.fixture
def counter(cluster, page, request):
    """A service of one copy, whose command counts aloud."""
    vm, tag = f"oci://{REGISTRY}/team/counter:1", abs(hash(request.node.name))
    cluster.server.sh(
        f"""berth run {VM} -d --name counter -- sh -c 'while echo $((n += 1)); do sleep 0.2; done'
        berth export counter {vm} --with-memory; berth rm --force counter
        nomad job run -detach -var vm={vm} -var drained=oci://{REGISTRY}/moving/{tag} \
            -var count=1 -var memory=256 packaging/fleet/service.nomad.hcl"""
    )
    (allocation,) = wait_for(lambda: cluster.allocations("berth-service", "running"))
    wait_for(lambda: len(cluster.output_of(allocation).split()) > 10)
    yield allocation
    purge(cluster, "berth-service")


def successor_of(cluster, allocation):
    def probe():
        running = cluster.allocations("berth-service", "running")
        others = [x for x in running if x["NodeID"] != allocation["NodeID"]]
        return others and len(cluster.output_of(others[0]).split()) > 3 and others[0]

    return wait_for(probe)


def test_a_drained_nodes_guest_carries_on_elsewhere(cluster, page, counter):
    cluster.server.sh(f"nomad node drain -enable -yes -detach {counter['NodeID']}")
    successor = successor_of(cluster, counter)
    numbers = (cluster.output_of(counter) + cluster.output_of(successor)).split()
    assert list(map(int, numbers)) == list(range(1, len(numbers) + 1))
    assert served_by(cluster, successor) == page
    assert cluster.host_of(counter).berth_processes() == []
    cluster.server.sh(f"nomad node drain -disable -yes {counter['NodeID']}")


@pytest.mark.skipif(not LONG, reason="set BERTH_LONG_TESTS=1 for the whole cluster")
def test_a_killed_client_leaves_nothing(cluster, page, counter):
    host = cluster.host_of(counter)
    task = [pid for pid, name in host.processes().items() if name in ("nomad", "berth")]
    for pid in task:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not host.berth_processes())
    assert not list(host.state.glob("runs/*"))
    assert served_by(cluster, successor_of(cluster, counter)) == page
    host.start_client()
    wait_for(lambda: cluster.count_ready() == len(cluster.clients))


@pytest.mark.skipif(not LONG, reason="set BERTH_LONG_TESTS=1 for the whole cluster")
def test_fifty_jobs_from_one_snapshot_fetch_it_once_for_each_host(cluster, page):
    for host in cluster.clients:
        host.sh("berth prune; kill $(cat $BERTH_STATE/berthd.pid)")
    before = [host.bytes_served() for host in cluster.clients]
    script = "'script=echo $INDEX $(cat /proc/sys/kernel/random/uuid)'"
    variables = f"-var vm={VM} -var count=50 -var memory=256 -var {script}"
    cluster.server.sh(f"nomad job run -detach {variables} packaging/fleet/batch.nomad.hcl")
    words = [cluster.output_of(allocation).split() for allocation in completed(cluster, 50)]
    assert sorted(int(index) for index, _ in words) == [*range(50)]
    assert len({random for _, random in words}) == 50
    manifest = f"skopeo inspect --raw --tls-verify=false {VM.replace('oci:', 'docker:')}"
    size = int(cluster.server.sh(f"{manifest} | jq '[.layers[].size] | add'"))
    for host, earlier in zip(cluster.clients, before, strict=True):
        assert size <= host.bytes_served() - earlier < size * 1.1
    purge(cluster, "berth-batch")
