"""The host and two guests make random calls in one folder. The model is a plain folder of the
host's, in which three local processes make the same calls: every answer must be the same."""

# ruff: noqa: F401, F811

import contextlib
import errno
import fcntl
import os
import random
import stat

from seed import seed
from shares import ON_WINDOWS, Host, a, b, either_service, folder, host, program, service
from system_calls import (
    AT_FDCWD,
    CREATE,
    KEEP_SIZE,
    PUNCH_HOLE,
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    lock_range,
)

TURNS = 200 if os.environ.get("BERTH_LONG_TESTS") else 9
FILES, FOLDERS = ["f0", "f1", "f2", "f3"], ["d0", "d1", "d2"]
OPENINGS = [CREATE, CREATE | os.O_APPEND, CREATE | os.O_EXCL, CREATE | os.O_TRUNC, os.O_RDWR]


# Wine has no attributes, modes, holes or links, and Windows exchanges no names.
LEFT_OUT = {"setxattr", "removexattr", "symlink", "fallocate"} if ON_WINDOWS else set()
RENAMINGS = [0, 0, RENAME_NOREPLACE, 0 if ON_WINDOWS else RENAME_EXCHANGE]


def describe(status):
    # Wine also counts a removed name for as long as the file is open.
    mode, links = (stat.S_IFMT(status.mode), 1) if ON_WINDOWS else (status.mode, status.links)
    return mode if stat.S_ISDIR(mode) else (mode, links, status.size)


def survey(process, path=".", seen=None):
    """A tree, in which a file's later names point to its first."""
    seen, tree = {} if seen is None else seen, {}
    for name, inode in process.entries(path):
        status = process.status(child := f"{path}/{name}")
        if stat.S_ISDIR(status.mode):
            contents = survey(process, child, seen)
        elif stat.S_ISLNK(status.mode):
            contents = process.text_from("readlink", child)
        else:
            attributes = process.text_from("listxattr", child).split(b"\0")
            contents = process.read_file(child), b"user.key" in attributes
        first = seen.setdefault(status.identity, child)
        tree[name] = describe(status), contents, first, inode == status.inode
    return tree


class Actor:
    """A process in the share, and its double in the model."""

    def __init__(self, name, side, model, chance):
        self.name, self.side, self.chance = name, side, chance
        self.real, self.double = side.process(), model.process()
        self.files, self.folders = [], []  # descriptors, which are the same in both
        self.log = self.do("open", "log", CREATE | os.O_APPEND, 0o644)

    def compare(self, title, action):
        """Gives the result, or None after an error."""
        outcomes = []
        for process in (self.double, self.real):
            try:
                outcomes.append((action(process), None))
            except OSError as error:
                number = errno.ENOENT if error.errno == errno.ESTALE else error.errno
                outcomes.append((None, errno.errorcode[number]))
        print(self.name, title, str(outcomes[0])[:100])
        assert outcomes[1] == outcomes[0], f"{self.name}: {title}"
        return outcomes[0][0]

    def do(self, *call):
        if call[0] in LEFT_OUT:
            return None
        return self.compare(str(call)[:100], lambda process: process(*call))

    def path(self, names=FILES):
        parents = self.chance.choices(FOLDERS, k=self.chance.choice([0, 0, 0, 1, 1, 2]))
        return "/".join([*parents, self.chance.choice(names)])

    def data(self):
        return self.chance.randbytes(self.chance.choice([1, 30, 700, 4200]))

    def keep(self, descriptors, descriptor):
        if descriptor is not None:
            descriptors.append(descriptor)
        if len(descriptors) > 3:
            self.do("close", descriptors.pop(self.chance.randrange(4)))

    def use_a_name(self):
        pick, file, place = self.chance.choice, self.path(), self.path(FOLDERS)
        flags = pick(RENAMINGS)
        calls = [
            *[("open", file, pick(OPENINGS), 0o644)] * 4,
            *[("mkdir", place, 0o755)] * 2,
            ("open", place, os.O_RDONLY | os.O_DIRECTORY),
            ("renameat2", AT_FDCWD, file, AT_FDCWD, self.path(), flags),
            ("renameat2", AT_FDCWD, place, AT_FDCWD, self.path(FOLDERS), flags),
            ("link", file, self.path()),
            ("symlink", pick(FILES), file),
            ("unlink", file),
            ("rmdir", place),
            ("truncate", file, self.chance.randrange(5000)),
            ("chmod", file, pick([0o600, 0o644, 0o755])),
            ("setxattr", file, "user.key", b"value", 5, pick([0, os.XATTR_CREATE])),
            ("removexattr", file, "user.key"),
        ]
        if self.folders:
            calls += [("openat", pick(self.folders), pick(FILES), pick(OPENINGS), 0o644)] * 2
            calls += [("unlinkat", pick(self.folders), pick(FILES), 0)]
        result = self.do(*(call := pick(calls)))
        if call[0].startswith("open"):
            self.keep(self.folders if call[1] == place else self.files, result)

    def use_an_open_file(self):
        file, data = self.chance.choice(self.files), self.data()
        offset = self.chance.randrange(5000)
        calls = [
            ("pwrite", file, data, len(data), offset),
            ("ftruncate", file, offset),
            ("fallocate", file, self.chance.choice([0, KEEP_SIZE | PUNCH_HOLE]), offset, len(data)),
            ("fchmod", file, self.chance.choice([0o600, 0o644, 0o755])),
        ]
        self.do(*self.chance.choice(calls))

    def look(self):
        path = self.path()
        self.compare(f"read {path}", lambda process: process.read_file(path))
        self.compare(f"lstat {path}", lambda process: describe(process.status(path)))

    def look_at_open_files(self):
        for file in self.files:
            self.compare(f"fstat {file}", lambda process, file=file: describe(process.status(file)))
            self.compare(f"read {file}", lambda process, file=file: process.read(file, 0, 9000))

    def take_a_turn(self):
        """Names and attributes are cached, so a turn starts as a new command does."""
        self.side.catch_up()
        self.compare("survey", survey)
        self.look_at_open_files()
        for _ in range(40):
            steps = [self.use_a_name] * 4 + [self.look] + [self.use_an_open_file] * bool(self.files)
            self.chance.choice(steps)()
        self.look_at_open_files()

    def cut_in(self):
        """What is exact at any moment: appends, locks, and what a file holds when it is opened."""
        pick, data = self.chance.choice, self.data()[:30]
        self.do("write", self.log, data, len(data))
        if self.chance.random() < 0.3:
            self.compare("read the log", lambda process: process.read_file("log"))
        if ON_WINDOWS and self.name == "host":  # Linux's processes do not meet Windows' locks
            return
        file = pick([self.log, *self.files])
        self.do("flock", file, pick([fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_UN]) | fcntl.LOCK_NB)
        how = pick([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK])
        span = lock_range(how, self.chance.randrange(8), self.chance.randrange(4))
        self.do("fcntl", file, pick([fcntl.F_SETLK, fcntl.F_OFD_SETLK]), bytes(span))

    def sleep_and_wake(self):
        """A file without a name cannot be found again, so those are closed first."""
        for file in [file for file in self.files if not self.double.status(file).links]:
            self.files.remove(file)
            self.do("close", file)
        print(self.name, "is saved and restored")
        with self.side.saved():
            pass


@either_service
def test_random_calls_agree_with_a_plain_folder(a, b, host, program, tmp_path, request):
    chance = random.Random(seed() + request.node.name)
    with contextlib.closing(Host(program, tmp_path)) as model:
        sides = {"host": host, "a": a, "b": b}
        actors = [Actor(name, side, model, chance) for name, side in sides.items()]
        for _ in range(TURNS):
            actor = chance.choice(actors)
            actor.take_a_turn()
            for other in chance.choices(actors, k=8):
                other.cut_in()
            if chance.random() < 0.25:
                chance.choice(actors[1:]).sleep_and_wake()
        for actor in actors:
            actor.side.catch_up()
            actor.compare("survey", survey)
            actor.look_at_open_files()
