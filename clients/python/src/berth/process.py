"""A command that is attached through the agent's stream."""

import contextlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypedDict

from .api import Api, Stream
from .errors import Error

HEADER = struct.Struct(">B3xI")
FRAME_MAX = INPUT_WINDOW = 256 << 10

Command = str | Sequence[str]


class Frame(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    EXIT = 3
    ERROR = 4
    SIGNAL = 5
    TAKEN = 7
    ARGUMENT = 16
    VARIABLE = 17
    USER = 18
    DIRECTORY = 19
    TIMEOUT = 20
    START = 21


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str]
    user: str
    directory: str
    timeout: int  # seconds


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Result:
    exit_code: int
    timed_out: bool
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


class CommandFailed(Error):
    def __init__(self, result: Result) -> None:
        end = "timed out" if result.timed_out else f"exited with {result.exit_code}"
        last_words = result.stderr[-1000:].decode(errors="replace").strip()
        super().__init__("exec_failed", f"the command {end}: {last_words}".removesuffix(": "))
        self.result = result
        self.args = (result,)  # for pickle


def arguments_of(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def frame(kind: Frame, payload: bytes = b"") -> bytes:
    if len(payload) > FRAME_MAX:
        raise Error("too_large", f"an argument or a variable may have {FRAME_MAX} bytes")
    return HEADER.pack(kind, len(payload)) + payload


def text_frame(kind: Frame, text: str) -> bytes:
    if "\0" in text:
        raise Error("invalid_field", f"a command cannot hold a NUL, as in {text[:40]!r}")
    return frame(kind, text.encode(errors="surrogateescape"))


def request_of(command: Command, options: CommandOptions) -> bytes:
    if unknown := options.keys() - CommandOptions.__annotations__.keys():
        raise Error("unknown_field", f"a command has no option {min(unknown)}")
    frames = [text_frame(Frame.ARGUMENT, argument) for argument in arguments_of(command)]
    for name, value in options.get("env", {}).items():
        frames.append(text_frame(Frame.VARIABLE, f"{name}={value}"))
    if "user" in options:
        frames.append(text_frame(Frame.USER, options["user"]))
    if "directory" in options:
        frames.append(text_frame(Frame.DIRECTORY, options["directory"]))
    if "timeout" in options:
        frames.append(frame(Frame.TIMEOUT, struct.pack(">I", round(options["timeout"] * 1000))))
    return b"".join([*frames, frame(Frame.START)])


class Process(Stream):
    """Iterating gives its output as that comes. Closing it kills a command that still runs."""

    def __init__(self, api: Api, path: str, command: Command, options: CommandOptions) -> None:
        request = request_of(command, options)
        self.exit_code: int | None = None
        self.timed_out = False
        self._input = bytearray()  # not yet sent
        self._room = INPUT_WINDOW
        self._must_end_input = False
        super().__init__(api, path, Connection="Upgrade", Upgrade="berth-exec")
        self._send(request)

    def write(self, data: bytes) -> None:
        """Never waits. What the command has no room for is sent while its output is read."""
        self._input += data
        self._send_input()

    def end_input(self) -> None:
        self._must_end_input = True
        self._send_input()

    def signal(self, number: int) -> None:
        """Takes Linux's number, and reaches the command's process group."""
        self._send(frame(Frame.SIGNAL, struct.pack(">I", number)))

    def wait(self) -> Result:
        """Ends the input. The result has the output that has not been read yet."""
        self.end_input()
        output = {"stdout": bytearray(), "stderr": bytearray()}
        for stream, data in self:
            output[stream] += data
        assert self.exit_code is not None
        return Result(self.exit_code, self.timed_out, *map(bytes, output.values()))

    def __iter__(self) -> Iterator[Output]:
        while self.exit_code is None:
            kind, size = HEADER.unpack(self._read(HEADER.size))
            payload = self._read(size)
            if kind in (Frame.STDOUT, Frame.STDERR):
                yield Output("stdout" if kind == Frame.STDOUT else "stderr", payload)
            elif kind == Frame.TAKEN:
                self._room += int.from_bytes(payload[:4])
                self._send_input()
            elif kind == Frame.EXIT:
                self.exit_code, _, timed_out = struct.unpack_from(">III", payload)
                self.timed_out = bool(timed_out)
            elif kind == Frame.ERROR:
                raise Error("exec_failed", payload[4:].decode(errors="replace"))

    def _read(self, size: int) -> bytes:
        with self._api.talking():
            data = self._reply.fp.read(size)
        if len(data) < size:
            raise Error("no_service", "the service has gone while the command ran")
        return data

    def _send(self, frames: bytes) -> None:
        # Sending fails once the command has ended. The next read reports how it ended.
        with contextlib.suppress(OSError):
            self._socket.sendall(frames)

    def _send_input(self) -> None:
        if size := min(self._room, len(self._input)):
            self._send(frame(Frame.STDIN, bytes(self._input[:size])))
            del self._input[:size]
            self._room -= size
        if self._must_end_input and not self._input:
            self._must_end_input = False
            self._send(frame(Frame.STDIN))
