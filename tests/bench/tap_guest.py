"""Run as root of a new network namespace: makes a tap device with offloads, as a guest's card,
and sends it over the socket that is standard input."""

import fcntl
import os
import socket
import struct
import subprocess

TUNSETIFF, TUNSETOFFLOAD, TUNSETVNETHDRSZ = 0x400454CA, 0x400454D0, 0x400454D8
TAP_WITH_VIRTIO_HEADERS = 0x5002
CHECKSUM_AND_TSO4 = 3
SETUP = """address add 10.0.2.15/24 dev card
link set card up"""

tap = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"card", TAP_WITH_VIRTIO_HEADERS))
fcntl.ioctl(tap, TUNSETVNETHDRSZ, struct.pack("i", 12))
fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO4)
subprocess.run(["ip", "-batch", "-"], input=SETUP.encode(), check=True)
socket.send_fds(socket.socket(fileno=0), [b"."], [tap])
