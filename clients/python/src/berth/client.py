"""The service: its VMs, images and events."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, Unpack, cast

from . import endpoint, types
from .api import Api, Stream, path_of
from .errors import Error
from .vm import BYTES, TemporaryVm, Vm, new_name

BOOT_TIMEOUT_S = 15 * 60


class VmSettings(types.PermanentSettings, types.MachineSettings, types.LiveSettings):
    pass


class Events(Stream):
    """An iterator over the events that happen after it was created."""

    def __init__(self, api: Api) -> None:
        super().__init__(api, path_of("events"))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> types.Event:
        with self._api.talking():
            for line in self._reply:
                if line.startswith(b"data:"):
                    return cast(types.Event, json.loads(line.removeprefix(b"data:")))
        raise Error("no_service", "the service has ended the stream of events")


class Client:
    """Without arguments, it finds the service as the command line does."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca: str | None = None,
        state: str | os.PathLike[str] | None = None,
    ) -> None:
        url = url or (None if state else os.environ.get("BERTH_URL"))
        if url:
            token = token or os.environ.get("BERTH_TOKEN", "")
            self._api = Api(endpoint.Remote(url, token, ca or os.environ.get("BERTH_CA", "")))
        else:
            self._api = Api(endpoint.local(Path(state) if state else None))

    def call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Any call of openapi.yaml that takes and gives JSON."""
        return self._api.call(method, path, body)

    def vm(self, name: str) -> Vm:
        """Looks up an existing VM."""
        return Vm(self._api, self.call("GET", path_of("vms", name))["name"])

    def vms(self, *labels: str) -> list[Vm]:
        """Lists the VMs that have all the labels, each given as KEY or KEY=VALUE."""
        listed = self.call("GET", path_of("vms", label=labels or None))["vms"]
        return [Vm(self._api, vm["name"]) for vm in listed]

    def create(self, name: str, /, **settings: Unpack[VmSettings]) -> Vm:
        """Creates a stopped VM, which stays until it is removed."""
        return Vm(self._api, self.call("POST", path_of("vms"), {**settings, "name": name})["name"])

    def run(
        self, image: str, /, *, name: str | None = None, **settings: Unpack[VmSettings]
    ) -> TemporaryVm:
        """Starts a VM of a stored image, or of one that is pulled first, as "python:3.13" is."""
        if ":" in image or "/" in image:
            image = self.pull(image)["name"]
        request = {**settings, "name": name or new_name("run"), "image": image}
        vm = TemporaryVm(self._api, path_of("vms"), request)
        try:
            vm.start(warm=True)
            vm.wait(BOOT_TIMEOUT_S)
        except BaseException:
            vm.close()
            raise
        return vm

    def images(self) -> list[types.Image]:
        return list(self.call("GET", path_of("images"))["images"])

    def pull(self, reference: str, credentials: types.Credentials | None = None) -> types.Image:
        """Fetches a container image, or brings it up to date."""
        request = {"reference": reference, **({"credentials": credentials} if credentials else {})}
        return cast(types.Image, self.call("POST", path_of("images"), request))

    def import_image(self, source: str | os.PathLike[str], name: str) -> types.Image:
        """Sends a disk image, a container archive or an exported image."""
        with open(source, "rb") as file:
            return cast(types.Image, self._api.send("PUT", path_of("images", name), file, BYTES))

    def events(self) -> Events:
        return Events(self._api)
