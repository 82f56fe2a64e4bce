"""A Nomad server and its clients, each in a network namespace, on a bridge with no way out."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from harness import BIN, PATIENCE, eventually

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
SERVER_ADDRESS = "10.99.0.1"
REGISTRY = "127.0.0.1:5000"

# A default agent asks for updates, and probes the metadata addresses of clouds.
QUIET = {
    "disable_update_check": True,
    "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
}
NO_PROBES = {"fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"}

# As root of a user namespace, Nomad would try to set up cgroups.
AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]


class Host:
    """Each has a registry on its loopback, and they all serve the same files."""

    def __init__(self, folder: Path, number: int, hub: "Host | None" = None) -> None:
        self.folder = folder / f"host{number}"
        self.folder.mkdir()
        self.state = self.folder / "berth"
        self.address = f"10.99.0.{number}"
        self.children: list[subprocess.Popen[bytes]] = []
        self.environment = {
            "PATH": f"{BIN}:{CACHE}/nomad/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "BERTH_STATE": str(self.state),
            "BERTH_MEMORY_LIMIT": "1T",
            "NOMAD_ADDR": f"http://{SERVER_ADDRESS}:4646",
            "NOMAD_CLI_SHOW_HINTS": "0",
        }
        unshare = [*hub.enter, "unshare"] if hub else ["unshare", "--map-root-user"]
        self.keeper = subprocess.Popen(
            [*unshare, "--net", "sh", "-c", "ip link set lo up; echo; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.keeper.stdout and self.keeper.stdout.readline(), "cannot make namespaces"
        self.enter = f"nsenter -U -n --preserve-credentials -t {self.keeper.pid}".split()
        if hub:
            pair = f"to{number} type veth peer name lan netns {self.keeper.pid}"
            hub.sh(f"ip link add {pair}; ip link set to{number} master lan up")
        else:
            self.sh("ip link add lan type bridge")
        self.sh(f"ip address add {self.address}/24 dev lan; ip link set lan up")
        storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
        self.start(
            "registry",
            ["docker-registry", "serve"],
            version="0.1",
            storage=storage,
            http={"addr": REGISTRY},
        )
        eventually(lambda: "listening on" in (self.folder / "registry.log").read_text())

    def sh(self, script: str, folder: Path = ROOT) -> str:
        command = [*self.enter, "bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(
            command,
            env=self.environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout

    def start(
        self, name: str, command: list[str], /, **settings: object
    ) -> subprocess.Popen[bytes]:
        """The last argument is a file with the settings."""
        path = self.folder / f"{name}.json"
        path.write_text(json.dumps(settings))
        with (self.folder / f"{name}.log").open("ab") as log:
            self.children.append(
                subprocess.Popen(
                    [*self.enter, *AS_A_USER, *command, path],
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            )
        return self.children[-1]

    def start_agent(self, *arguments: str, **settings: object) -> None:
        self.agent = self.start(
            "nomad",
            ["nomad", "agent", *arguments, "-config"],
            name=self.folder.name,
            data_dir=str(self.folder / "nomad"),
            bind_addr=self.address,
            **QUIET,
            **settings,
        )

    def start_client(self) -> None:
        client = {
            "enabled": True,
            "servers": [SERVER_ADDRESS],
            "network_interface": "lan",
            "options": NO_PROBES,
            "no_host_uuid": True,
            "cpu_total_compute": 4000,
            "memory_total_mb": 1024,  # so that only a few VMs run at once
            "gc_disk_usage_threshold": 100,
        }
        self.start_agent("-config", str(ROOT / "packaging/fleet/client.hcl"), client=client)

    def processes(self) -> dict[int, str]:
        """The name of each that is in its namespace, and so was started by this object."""
        own = os.readlink(f"/proc/{self.keeper.pid}/ns/net")
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(folder / "ns/net") == own and int(folder.name) != self.keeper.pid:
                    found[int(folder.name)] = Path(os.readlink(folder / "exe")).name
        return found

    def berth_processes(self) -> list[int]:
        return [pid for pid, name in self.processes().items() if name in ("berth", "berthd")]

    def bytes_served(self) -> int:
        """Of blobs, by its registry's access log."""
        lines = (self.folder / "registry.log").read_text().splitlines()
        served = [line.split() for line in lines if '"GET /v2/' in line and "/blobs/" in line]
        return sum(int(words[9]) for words in served if words[8] == "200")

    def attempts_to_leave(self) -> int:
        lines = Path(f"/proc/{self.keeper.pid}/net/snmp").read_text().splitlines()
        return int(lines[1].split()[lines[0].split().index("OutNoRoutes")])

    def close(self) -> None:
        while running := self.processes():
            for pid in running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for child in self.children:
            child.wait()
        self.keeper.communicate()


class Cluster(contextlib.ExitStack):
    def __init__(self, folder: Path, client_count: int) -> None:
        super().__init__()
        try:
            self._start(folder, client_count)
        except BaseException:
            self.close()
            raise

    def _start(self, folder: Path, client_count: int) -> None:
        self.server = self.enter_context(contextlib.closing(Host(folder, 1)))
        self.server.start_agent(server={"enabled": True, "bootstrap_expect": 1})
        self.clients = []
        for number in range(2, 2 + client_count):
            client = self.enter_context(contextlib.closing(Host(folder, number, self.server)))
            client.start_client()
            self.clients.append(client)
        eventually(lambda: self.count_ready() == client_count)

    def get(self, path: str) -> Any:
        return json.loads(self.server.sh(f"curl -s $NOMAD_ADDR/v1/{path} --fail || echo []"))

    def count_ready(self) -> int:
        return sum(node["Status"] == "ready" for node in self.get("nodes"))

    def allocations(self, job: str, status: str) -> list[Any]:
        return [x for x in self.get(f"job/{job}/allocations") if x["ClientStatus"] == status]

    def host_of(self, allocation: Any) -> Host:
        return next(x for x in self.clients if x.folder.name == allocation["NodeName"])

    def output_of(self, allocation: Any, stream: str = "stdout") -> str:
        logs = self.host_of(allocation).folder / "nomad/alloc" / allocation["ID"] / "alloc/logs"
        return "".join(path.read_text() for path in sorted(logs.glob(f"vm.{stream}.*")))
