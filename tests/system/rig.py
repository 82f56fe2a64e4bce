"""Debian's kernel as a KVM host, on an emulated CPU that has AMD-V (QEMU) or VT-x (Bochs).

The rigs work on any machine. They show correctness and give true counts, but not speed.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / "out/bin"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
SCRIPTS = Path(__file__).with_name("nested")
SHARE = BIN.parent / "share/berth"
# It links to the libraries that the programs load only when they use them.
LAZY_IMPORTS = BIN.parent / "linux-release/generated/imports.so"
KERNEL_FLAGS = "console=ttyS0 quiet panic=-1 mitigations=off rdinit=/start"
BOCHS_HZ = 200_000_000  # instructions to one of its seconds, about what it runs in a real one

Files = Mapping[str, Path]  # {path in the rig: a file or folder here}


@dataclass
class Step:
    output: str
    status: int


def libraries(*programs: Path, search: Path | None = None) -> dict[str, Path]:
    """The shared libraries that the programs load, with `search` as their LD_LIBRARY_PATH.
    Those from `search` go where the rig's loader looks by itself."""
    environment = os.environ | {"LD_LIBRARY_PATH": str(search or "")}
    listing = subprocess.check_output(["ldd", *programs], text=True, env=environment)
    paths = map(Path, re.findall(r"(/\S+) \(0x", listing))
    return {
        f"/lib/x86_64-linux-gnu/{path.name}" if path.parent == search else str(path): path
        for path in paths
    }


def berth_files() -> dict[str, Path]:
    """Berth as it is installed, without firmware, and run_machine."""
    programs = [BIN / name for name in ("berth", "berthd", "run_machine")]
    files = {f"/opt/berth/bin/{program.name}": program for program in programs}
    return files | libraries(*programs, LAZY_IMPORTS) | {"/opt/berth/share/berth": SHARE}


def copy_files(files: Files, tree: Path) -> None:
    for name, source in files.items():
        target = tree / name.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-rTH", "--sparse=always", source, target], check=True)


def extend_initrd(base: Path, files: Files, result: Path) -> Path:
    with tempfile.TemporaryDirectory() as tree:
        copy_files(files, Path(tree))
        archive = subprocess.check_output("find . | cpio --quiet -o -H newc", shell=True, cwd=tree)
    result.write_bytes(base.read_bytes() + archive)
    return result


def unpacked(root: Path, suites: str, *packages: str) -> list[str | Path]:
    """Unpacks packages of Debian's, and gives the command that runs a program of theirs."""
    command = [SHARE / "debian-apt", suites, "unpack", root, *packages]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    search = f"{root}/lib/x86_64-linux-gnu:{root}/usr/lib/x86_64-linux-gnu"
    return [next(root.glob("**/x86_64-linux-gnu/ld-linux-x86-64.so.2")), "--library-path", search]


def qemu_from_backports(release: str) -> list[str | Path]:
    root, backports = CACHE / f"qemu-{release}", f"{release}-backports"
    loader = unpacked(root, f"{release},{backports}", "-t", backports, "qemu-system-x86")
    program, share = root / "usr/bin/qemu-system-x86_64", root / "usr/share"
    return [*loader, program, "-L", share / "qemu", "-L", share / "seabios"]


def newer_qemu() -> list[str | Path]:
    """Debian 12's own QEMU 7 does not let KVM intercept XSETBV, so its guests could have no AVX."""
    return qemu_from_backports("bookworm")


def newest_qemu() -> list[str | Path]:
    """The one that benchmarks compare with."""
    return qemu_from_backports("trixie")


def virtiofsd() -> list[str | Path]:
    root = CACHE / "virtiofsd"
    return [*unpacked(root, "trixie", "virtiofsd"), root / "usr/libexec/virtiofsd"]


@dataclass
class Rig:
    """A host with BusyBox, an ext4 root, debugfs, huge pages and no network but loopback."""

    vendor: str  # "amd" or "intel"
    files: Files = field(default_factory=dict)
    memory: int = 1024  # MiB; Bochs takes at most 2048
    cpus: int = 1
    kernel_flags: str = ""  # more of them, on Bochs only
    modules: Iterable[str] = ()  # loaded besides KVM's
    cpu_model: str = ""  # in the emulator's words

    def run(self, script: str, folder: Path, timeout: int = 900) -> dict[str, Step]:
        """Runs the script in BusyBox's shell, where `step NAME COMMAND...` records a result.

        `folder` keeps two logs, which grow as the rig runs: `console` has the kernel's messages
        and `steps` all that the script prints. A step that does not end in time has status -1."""
        with tempfile.TemporaryDirectory(dir=folder) as name:
            work = Path(name)
            self._make_kernel(work)
            self._make_root(work, script)
            emulate = {"amd": self._run_qemu, "intel": self._run_bochs}[self.vendor]
            try:
                emulate(work, folder.resolve(), timeout)
            except subprocess.TimeoutExpired:
                print(f"The rig was stopped after {timeout} s.")
        console, log = (
            (folder / name).read_text(errors="replace", encoding="utf-8")
            for name in ("console", "steps")
        )
        print(console, log)
        found = re.findall(r"^=== ([^\n]+)\n(.*?)(?:^=== status (\d+)$|\Z)", log, re.M | re.S)
        return {name: Step(text, int(status or -1)) for name, text, status in found}

    def _make_kernel(self, work: Path) -> None:
        """The recipe caches by its list of modules, so both rigs ask for the same."""
        wanted = " ".join(["ata_piix", "kvm-amd", "kvm-intel", *self.modules])
        environment = os.environ | {"BERTH_KERNEL_MODULES": wanted}
        subprocess.run([SHARE / "recipes/busybox", work], env=environment, check=True)
        (work / "modules").write_text(" ".join([f"kvm-{self.vendor}", *self.modules]))
        files = {"start": SCRIPTS / "start", "modules": work / "modules"}
        extend_initrd(work / "initrd", files, work / "initrd")

    def _make_root(self, work: Path, script: str) -> None:
        (work / "script").write_text(script)
        files = {**self.files, "init": SCRIPTS / "init", "script": work / "script"}
        copy_files(files, work / "tree")
        options = ["-O", "^has_journal", "-E", "lazy_itable_init=1", "-N", "65536"]
        # Bochs wants whole cylinders. The file is sparse.
        command = ["/sbin/mke2fs", "-q", "-t", "ext4", *options, "-d", "tree", "root", "16128M"]
        subprocess.run(command, cwd=work, check=True, stdout=subprocess.DEVNULL)
        shutil.rmtree(work / "tree")

    def _run_qemu(self, work: Path, logs: Path, timeout: int) -> None:
        model = self.cpu_model or "max,vendor=AuthenticAMD,la57=off"
        command = [*newer_qemu(), "-accel", "tcg", "-cpu", model, "-smp", str(self.cpus)]
        command += ["-m", str(self.memory), "-nodefaults", "-display", "none", "-no-reboot"]
        command += ["-serial", f"file:{logs}/console", "-serial", f"file:{logs}/steps"]
        command += ["-drive", "file=root,format=raw,cache=unsafe"]
        command += ["-kernel", "kernel", "-initrd", "initrd", "-append", KERNEL_FLAGS]
        subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, timeout=timeout)

    def _run_bochs(self, work: Path, logs: Path, timeout: int) -> None:
        # The TSC counts instructions, whatever frequency the model's CPUID claims.
        flags = f"{KERNEL_FLAGS} {self.kernel_flags} tsc_early_khz={BOCHS_HZ // 1000}"
        menu = f"default host\nlabel host\nlinux kernel\ninitrd initrd\nappend {flags}\n"
        (work / "syslinux.cfg").write_text(menu)
        for command in [
            ["mformat", "-C", "-i", "boot", "-t", "130", "-h", "16", "-s", "63", "::"],
            ["mcopy", "-i", "boot", "kernel", "initrd", "syslinux.cfg", "::"],
            ["syslinux", "--install", "boot"],
        ]:
            subprocess.run(command, cwd=work, check=True)
        settings = (SCRIPTS / "bochsrc").read_text()
        model = self.cpu_model or "tigerlake"
        (work / "bochsrc").write_text(
            settings.format(memory=self.memory, cpus=self.cpus, model=model, hz=BOCHS_HZ, logs=logs)
        )
        (logs / "steps").write_text("")
        bochs = subprocess.check_output([SCRIPTS / "build-bochs"], text=True).strip()
        # Its status is 1 even after a power-off.
        subprocess.run(
            [f"{bochs}/bochs", "-q", "-f", "bochsrc"],
            cwd=work,
            env=os.environ | {"BXSHARE": bochs},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # a banner
            timeout=timeout,
        )
