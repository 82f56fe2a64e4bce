"""The three things compared. Each runs the same image, one guest at a time."""

import json
import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from tests.system.rig import newest_qemu, virtiofsd

from .shell import BenchError, Shell

ROOT = Path(__file__).resolve().parents[2]
MEMORY_MIB = 1536


@dataclass(frozen=True)
class Machine:
    """What a row asks to run on. Neighbouring rows that ask for the same share one boot."""

    cpus: int = 2
    append: str = ""
    berth_flags: tuple[str, ...] = ()
    qemu_flags: tuple[str, ...] = ()
    qemu_controller: str = "nvme"
    share: Path | None = None  # a folder of the host, which the guest has as /share


@dataclass(frozen=True)
class Settings:
    work: Path  # a temporary folder
    image: Path  # what the bench recipe made
    quick: bool
    timeout: float
    berth_flags: tuple[str, ...]

    def append(self, machine: Machine) -> str:
        return f"{(self.image / 'append').read_text().strip()} {machine.append}"


def output_of(*command: str | Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, capture_output=True, text=True, env=env)
    if result.returncode != 0:
        raise BenchError(f"{Path(command[0]).name} failed: {result.stderr.strip()[-400:]}")
    return result.stdout


class System(ABC):
    name: str
    mount_share: str  # a command for the guest

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.quick = settings.quick
        self.pid = 0  # of the process that runs the guest
        self.started = 0.0  # when that was asked for, by time.perf_counter()
        self._console: Shell | None = None
        self._logged_in: Machine | None = None

    @abstractmethod
    def _launch(self, machine: Machine) -> Shell: ...

    def _log_in(self, console: Shell, machine: Machine) -> None:
        console.expect(r":~# ")
        console.run("systemctl is-system-running --wait || true")
        if machine.share:
            console.run(self.mount_share)

    def start(self, machine: Machine) -> Shell:
        """Powers on a new guest and gives its console at once."""
        self.stop()
        self._console = self._launch(machine)
        return self._console

    def shell(self, machine: Machine = Machine()) -> Shell:  # noqa: B008 (it is immutable)
        """A root shell in /bench, once the guest has settled."""
        if self._console is None or self._logged_in != machine:
            console = self.start(machine)
            self._log_in(console, machine)
            console.run("cd /bench")
            self._logged_in = machine
        assert self._console
        return self._console

    def stop(self) -> None:
        if self._console:
            self._console.close()
        self._console = self._logged_in = None

    def close(self) -> None:
        self.stop()


class Berth(System):
    name = "berth"
    mount_share = "until mountpoint -q /share; do sleep 0.1; done"
    program = ROOT / "out/bin/berth"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.environment = {**os.environ, "BERTH_STATE": str(settings.work / "state")}
        self.environment.pop("BERTH_URL", None)
        self.environment["BERTH_MEMORY_LIMIT"] = "1T"  # forks share nearly all of theirs
        self.created = False
        self.daemon = subprocess.Popen([self.program.with_name("berthd")], env=self.environment)
        while self.daemon.poll() is None and not (settings.work / "state/berth.sock").exists():
            time.sleep(0.01)

    def berth(self, *arguments: str | Path) -> str:
        return output_of(self.program, *arguments, env=self.environment)

    def _launch(self, machine: Machine) -> Shell:
        image = self.settings.image
        self.berth(
            *("create", "bench", "--engine", "soft", "--image", image / "disk"),
            *("--kernel", image / "kernel", "--initrd", image / "initrd"),
            *("--append", self.settings.append(machine)),
            *("--cpus", str(machine.cpus), "--memory", f"{MEMORY_MIB}M"),
            *(("--share", f"{machine.share}:/share") if machine.share else ()),
            *machine.berth_flags,
            *self.settings.berth_flags,
        )
        self.created = True
        self.started = time.perf_counter()
        self.berth("start", "bench")
        self.pid = json.loads(self.berth("show", "bench", "--json"))["worker"]["pid"]
        return Shell([self.program, "console", "bench"], self.settings.timeout, self.environment)

    def stop(self) -> None:
        super().stop()
        if self.created:
            self.created = False
            self.berth("rm", "--force", "bench")

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self.daemon.send_signal(signal.SIGTERM)
            self.daemon.wait()


class Qemu(System):
    name = "qemu"
    mount_share = "mkdir -p /share && mount -t virtiofs share /share"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.program = newest_qemu()
        self.virtiofsd: subprocess.Popen[bytes] | None = None

    def _serve(self, folder: Path) -> list[str]:
        """Starts virtiofsd, and gives QEMU's flags for it. `auto` is the most caching with which
        a guest still sees the host's changes. Its sandbox and extended attributes, which cost
        time, are off."""
        address = self.settings.work / "virtiofsd.sock"
        address.unlink(missing_ok=True)
        command = virtiofsd()
        command += ["--shared-dir", folder, "--socket-path", address, "--log-level", "error"]
        command += ["--cache", "auto", "--sandbox", "none", "--seccomp", "none"]
        self.virtiofsd = subprocess.Popen(command)
        while not address.exists():
            if self.virtiofsd.poll() is not None:
                raise BenchError("virtiofsd did not start")
            time.sleep(0.01)
        return [
            *("-object", f"memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on"),
            *("-machine", "memory-backend=ram"),
            *("-chardev", f"socket,id=share,path={str(address).replace(',', ',,')}"),
            *("-device", "vhost-user-fs-pci,chardev=share,tag=share,queue-size=1024"),
        ]

    def _launch(self, machine: Machine) -> Shell:
        image = self.settings.image
        disk = str(image / "disk").replace(",", ",,")
        command: list[str | Path] = [
            *self.program,
            *("-M", "q35,sata=off", "-accel", "tcg,thread=multi", "-cpu", "max", "-no-reboot"),
            *("-smp", str(machine.cpus), "-m", str(MEMORY_MIB)),
            *("-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-kernel", image / "kernel", "-initrd", image / "initrd"),
            *("-append", self.settings.append(machine)),
            *("-drive", f"if=none,id=root,format=raw,snapshot=on,file={disk}"),
            *("-device", f"{machine.qemu_controller},drive=root,serial=root"),
            *("-device", "virtio-rng-pci"),
            *("-netdev", "user,id=nat", "-device", "virtio-net-pci,netdev=nat,romfile="),
            *(self._serve(machine.share) if machine.share else ()),
            *machine.qemu_flags,
        ]
        self.started = time.perf_counter()
        console = Shell(command, self.settings.timeout)
        self.pid = console.process.pid
        return console

    def stop(self) -> None:
        super().stop()
        if self.virtiofsd:
            self.virtiofsd.kill()
            self.virtiofsd.wait()
            self.virtiofsd = None


class Native(System):
    """The image's own programs in a chroot, on as many cores as the guest would have."""

    name = "native"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.root = settings.work / "root"
        self.root.mkdir()
        output_of("/sbin/debugfs", "-R", f'rdump / "{self.root}"', settings.image / "disk")

    def _launch(self, machine: Machine) -> Shell:
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: machine.cpus]))
        enter = """cd "$0" && mount --rbind /dev dev && mount --rbind /sys sys &&
            mount -t proc proc proc && mount -t tmpfs tmp tmp &&
            exec env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin chroot . bash"""
        command: list[str | Path] = [
            *("taskset", "-c", cores, "unshare", "--mount", "--pid", "--kill-child"),
            *(["--map-root-user"] if os.getuid() else []),
            *("sh", "-c", enter, self.root),
        ]
        return Shell(command, self.settings.timeout)

    def _log_in(self, console: Shell, machine: Machine) -> None:
        pass


SYSTEMS: dict[str, type[System]] = {"berth": Berth, "qemu": Qemu, "native": Native}
