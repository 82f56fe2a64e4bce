"""Berth, QEMU and the host, measured side by side. docs/performance.md gives the method."""
