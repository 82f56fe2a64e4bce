"""A Windows to install Berth on: this machine, or on Linux a Wine prefix with a screen."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import PATIENCE

ENGINE = os.environ.get("BERTH_TEST_WINDOWS", "")
BUILD = Path(__file__).parents[2] / "out/win-release"
IS_WINE = os.name != "nt"
# The installer's exit codes, of which Linux sees the low byte.
FAILED, WANTS_RESTART = (code % 256 if IS_WINE else code for code in (1603, 3010))


class InstallerError(Exception):
    pass


class Windows:
    def __init__(self, folder: Path) -> None:
        foreign = ("BERTH_", "WINE", "TMPDIR")  # Debian 13's Wine aborts if the last is set
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.launcher = ["setarch", "-R", "wine"] if IS_WINE else []  # for tests/wine's reason
        self.drive = folder / "drive_c" if IS_WINE else Path("C:/")
        self.programs = self.drive / "Program Files/Berth/bin"
        self.events = folder.with_name("events.log")
        self.servers: list[subprocess.Popen[str]] = []

    def boot(self) -> None:
        if not IS_WINE:
            return
        self.drive.parent.mkdir()
        command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
        screen = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.servers.append(screen)
        assert screen.stdout
        self.environment |= {
            "DISPLAY": ":" + screen.stdout.readline().strip(),
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(self.drive.parent),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;powrprof=n,b",
        }
        subprocess.run(["wineserver", "--persistent"], env=self.environment, check=True)
        # Wine's event log is the standard error that its services inherit.
        with self.events.open("a") as events:
            environment = self.environment | {"WINEDEBUG": "-all,+eventlog"}
            subprocess.run(
                [*self.launcher, "wineboot"],
                env=environment,
                stdout=events,
                stderr=events,
                check=True,
            )
        if ENGINE == "whp":
            shutil.copy(BUILD / "whp-double/WinHvPlatform.dll", self.drive / "windows/system32")

    def stop_server(self) -> bool:
        """Returns whether there was one."""
        status = subprocess.run(["wineserver", "--kill"], env=self.environment).returncode
        subprocess.run(["wineserver", "--wait"], env=self.environment)
        return status == 0

    def close(self) -> None:
        # A program that was just starting brings up another server.
        while "WINEPREFIX" in self.environment and self.stop_server():
            pass
        for server in self.servers:
            server.terminate()
            server.communicate()

    def run(self, *command: object, check: bool = True) -> str:
        result = subprocess.run(
            [*self.launcher, *map(str, command)],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
        )
        assert not check or result.returncode == 0, (command, result)
        return result.stdout

    def install(self, installer: Path = BUILD / "berth.msi") -> None:
        self._installer_run("/i", installer)
        # Or a test that asks for a recipe would pull the image of that name from its publisher.
        (self.programs.parent / "share/berth/images.json").write_text("[]")
        if IS_WINE and os.environ.get("BERTH_TEST_STRICT"):
            shutil.copy(BUILD / "strict/powrprof.dll", self.programs)

    def uninstall(self, installer: Path = BUILD / "berth.msi") -> None:
        self._installer_run("/x", installer)

    def _installer_run(self, action: str, installer: Path) -> None:
        log = [] if IS_WINE else ["/l*v+", BUILD / "msiexec.log"]
        command = [*self.launcher, "msiexec", action, str(installer), "/qn", *map(str, log)]
        status = subprocess.run(command, env=self.environment, timeout=PATIENCE).returncode
        if status not in (0, WANTS_RESTART):
            raise InstallerError(status)

    def probe(self, *arguments: object) -> str:
        return self.run(BUILD / "bin/service_probe.exe", *arguments).strip()
