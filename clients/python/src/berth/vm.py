"""A VM's life, commands, files, snapshots and forks."""

import contextlib
import os
import secrets
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, Unpack, cast

from . import types
from .api import Api, path_of
from .errors import Error
from .jobs import Job
from .process import Command, CommandFailed, CommandOptions, Process, Result, arguments_of

# If this program is killed, the time to live of its temporary VMs runs out.
LEASE_S = 120
RENEWAL_S = 20

BYTES = "application/octet-stream"


def new_name(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(6)}"


class Vm:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self.name = name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _path(self, *parts: str, **query: object) -> str:
        return path_of("vms", self.name, *parts, **query)

    def _post(self, *parts: str, **body: object) -> Any:
        given = {name: value for name, value in body.items() if value is not None}
        return self._api.call("POST", self._path(*parts), given or None)

    def show(self) -> types.Vm:
        return cast(types.Vm, self._api.call("GET", self._path()))

    def set(self, **settings: Unpack[types.Settings]) -> None:
        self._api.call("PATCH", self._path(), settings)

    def start(self, *, warm: bool = False) -> None:
        """Boots it, or restores it if it is saved."""
        self._post("start", warm=warm)

    def wait(self, timeout: int | None = None) -> None:
        """Waits until the guest is ready for commands."""
        self._api.call("GET", self._path("wait", timeout=timeout))

    def stop(self, timeout: int | None = None) -> None:
        self._post("stop", timeout=timeout)

    def kill(self) -> None:
        self._post("kill")

    def save(self) -> None:
        self._post("save")

    def remove(self, *, force: bool = False) -> None:
        self._api.call("DELETE", self._path(force=force))

    def stream(self, command: Command, **options: Unpack[CommandOptions]) -> Process:
        return Process(self._api, self._path("exec"), command, options)

    def exec(
        self,
        command: Command,
        *,
        input: bytes = b"",
        check: bool = True,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """A list is a program and its arguments, and a string is a script for `sh`."""
        with self.stream(command, **options) as process:
            process.write(input)
            result = process.wait()
        if check and result.exit_code:
            raise CommandFailed(result)
        return result

    def detach(self, command: Command, **options: Unpack[CommandOptions]) -> Job:
        return self.job(self._post("jobs", command=arguments_of(command), **options)["id"])

    def job(self, id: str) -> Job:
        return Job(self._api, self.name, id)

    def jobs(self) -> list[Job]:
        return [self.job(job["id"]) for job in self._api.call("GET", self._path("jobs"))["jobs"]]

    def read(self, path: str) -> bytes:
        return b"".join(self._api.download(self._path("files", path=path)))

    def write(self, path: str, data: bytes) -> None:
        self._api.send("PUT", self._path("files", path=path), data, BYTES)

    def upload(self, source: str | os.PathLike[str], path: str) -> None:
        with open(source, "rb") as file:
            self._api.send("PUT", self._path("files", path=path), file, BYTES)

    def download(self, path: str, target: str | os.PathLike[str]) -> None:
        """The target is replaced only once the whole file has come."""
        part = Path(target).with_name(new_name(".berth"))
        try:
            with part.open("xb") as file:
                file.writelines(self._api.download(self._path("files", path=path)))
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)

    def snapshot(self, name: str, *, live: bool = False) -> types.Snapshot:
        return cast(types.Snapshot, self._post("snapshots", name=name, live=live))

    def snapshots(self) -> list[types.Snapshot]:
        return list(self._api.call("GET", self._path("snapshots"))["snapshots"])

    def restore_snapshot(self, name: str) -> None:
        self._post("snapshots", name, "restore")

    def remove_snapshot(self, name: str) -> None:
        self._api.call("DELETE", self._path("snapshots", name))

    def fork(
        self,
        snapshot: str | None = None,
        *,
        name: str | None = None,
        **settings: Unpack[types.LiveSettings],
    ) -> "TemporaryVm":
        """A running copy of the snapshot, or of the VM as it is now."""
        origin = {"snapshot": snapshot} if snapshot else {}
        request = {"name": name or new_name("fork"), **origin, **settings}
        return TemporaryVm(self._api, self._path("fork"), request)


class TemporaryVm(Vm):
    """It is removed at the end of `with`, or within two minutes of this program's end."""

    def __init__(self, api: Api, path: str, request: Mapping[str, Any]) -> None:
        super().__init__(api, api.call("POST", path, {"ttl": LEASE_S, **request})["name"])
        self._is_kept = False
        self._lease_end = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        if "ttl" not in request:
            self._renewer.start()

    def _renew(self) -> None:
        while not self._lease_end.wait(RENEWAL_S):
            try:
                super().set(ttl=LEASE_S)
            except Error as error:  # the service may be restarting
                if error.code == "vm_not_found":
                    return

    def _stop_renewing(self) -> bool:
        """Returns whether it had a lease."""
        has_lease = self._renewer.is_alive()
        self._lease_end.set()
        if has_lease:
            self._renewer.join()
        return has_lease

    def set(self, **settings: Unpack[types.Settings]) -> None:
        if "ttl" in settings:
            self._stop_renewing()
        super().set(**settings)

    def keep(self) -> None:
        """Cancels the automatic removal. A `ttl` that you have set still applies."""
        self._is_kept = True
        if self._stop_renewing():
            self.set(ttl=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes the VM. If it is saved, or its writes would be lost, keeps it and raises."""
        if self._is_kept:
            return
        try:
            self._flush_and_remove()
        except Error as error:
            if error.code != "vm_not_found":
                with contextlib.suppress(Error):
                    self.keep()
                raise Error(error.code, f"VM {self.name} is kept: {error}") from error
        self._stop_renewing()

    def _flush_and_remove(self) -> None:
        shown = self.show()
        is_asleep = "reason" in shown and shown["reason"]["code"] == "idle"
        if shown["state"] in ("running", "paused") or is_asleep:
            if shown.get("disks") or shown.get("shares") or shown.get("volumes"):
                self._post("flush", final=True)
            self.kill()
        self.remove()
