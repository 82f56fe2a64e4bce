"""A host of the test's own: a network namespace with no way out, and its own resolver files."""

import contextlib
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

OUTSIDE_IPV4, OUTSIDE_IPV6 = "192.0.2.1", "2001:db8::1"  # the island's "internet"
PRIVATE_IPV4 = "10.9.0.1"  # and its "LAN"

SETUP = f"""set -e
ip link set lo up
ip address add {OUTSIDE_IPV4} dev lo
ip address add {OUTSIDE_IPV6} dev lo
ip address add {PRIVATE_IPV4} dev lo
echo 0 0 >/proc/sys/net/ipv4/ping_group_range
mount --bind "$0/resolv.conf" /etc/resolv.conf
mount --bind "$0/hosts" /etc/hosts
echo; read -r _"""

MAKE_SOCKET = """import socket, sys
made = socket.socket(*map(int, sys.argv[1:]))
socket.send_fds(socket.socket(fileno=0), [b"."], [made.fileno()])"""


class Island:
    def __init__(self, folder: Path) -> None:
        self.resolv_conf = folder / "resolv.conf"
        self.resolv_conf.touch()
        self.hosts = folder / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.keeper = subprocess.Popen(
            ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", SETUP, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.keeper.stdout and self.keeper.stdout.readline(), "cannot make namespaces"
        self.enter = f"nsenter -U -n -m --preserve-credentials -t {self.keeper.pid}".split()

    def close(self) -> None:
        self.keeper.communicate()

    def open_socket(
        self, kind: int = socket.SOCK_STREAM, family: int = socket.AF_INET
    ) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.enter, sys.executable, "-ISc", MAKE_SOCKET, f"{family:d}", f"{kind:d}"]
            subprocess.run(command, stdin=theirs, check=True)
            made = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        made.settimeout(120)
        return made

    def listen(self, address: str, port: int = 0) -> socket.socket:
        server = self.open_socket(family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((address, port))
        server.listen()
        return server

    def attempts_to_leave(self) -> int:
        """How many packets and connections have found no route."""
        net = Path(f"/proc/{self.keeper.pid}/net")
        names, values = (line.split() for line in (net / "snmp").read_text().splitlines()[:2])
        ipv6 = dict(line.split() for line in (net / "snmp6").read_text().splitlines())
        return int(values[names.index("OutNoRoutes")]) + int(ipv6["Ip6OutNoRoutes"])


class NameServer:
    """Answers A and TXT queries from `zone`, on the island."""

    def __init__(self, island: Island, address: str, zone: dict[str, str]) -> None:
        self.zone = zone
        self.asked: list[str] = []
        self.socket = island.open_socket(socket.SOCK_DGRAM)
        self.socket.settimeout(None)
        self.socket.bind((address, 53))
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                query, sender = self.socket.recvfrom(512)
                self.socket.sendto(self._answer(query), sender)

    def _answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        name, kind = ".".join(labels), query[at + 2]
        self.asked.append(name)
        record = b""
        if name in self.zone and kind in (1, 16):
            text = self.zone[name].encode()
            data = socket.inet_aton(self.zone[name]) if kind == 1 else bytes([len(text)]) + text
            record = struct.pack(">HHHIH", 0xC00C, kind, 1, 60, len(data)) + data
        header = struct.pack(">5H", 0x8180 if name in self.zone else 0x8183, 1, bool(record), 0, 0)
        return query[:2] + header + query[12 : at + 5] + record
