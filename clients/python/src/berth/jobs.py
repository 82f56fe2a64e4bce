from collections.abc import Iterator
from typing import Literal, cast

from . import types
from .api import Api, path_of


class Job:
    """A command that outlives this program, the service, and a save of its VM."""

    def __init__(self, api: Api, vm: str, id: str) -> None:
        self._api = api
        self._path = ("vms", vm, "jobs", id)
        self.id = id

    def show(self) -> types.Job:
        return cast(types.Job, self._api.call("GET", path_of(*self._path)))

    def wait(self, timeout: int | None = None) -> int:
        """Returns its exit code."""
        ended = self._api.call("GET", path_of(*self._path, "wait", timeout=timeout))
        return int(ended["exit_code"])

    def logs(
        self, stream: Literal["both", "stdout", "stderr"] = "both", *, follow: bool = False
    ) -> Iterator[bytes]:
        return self._api.download(path_of(*self._path, "logs", stream=stream, follow=follow))

    def kill(self, signal: int = 9) -> None:
        self._api.call("POST", path_of(*self._path, "kill"), {"signal": signal})
