"""The linter that holds the order of the folders."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check_layers.py"


@pytest.mark.parametrize(
    ("path", "line", "complaint"),
    [
        ("daemon/vm/a.c", '#include "daemon/store/record.h"', None),
        ("daemon/store/a.c", '#include "daemon/vm/vm.h"', "may not include"),
        ("daemon/vm/a.c", '#include "daemon/reconcile.h"', "may not include"),
        ("api/http/a.c", '#include "api/handlers.h"', "may not include"),
        ("cli/a.c", '#include "daemon/vm/vm.h"', "may not include"),
        ("common/a.c", '#include "host/files.h"', "may not include"),
        ("daemon/a.c", "    vm_compact(vm);", None),
        ("daemon/vm/a.c", "    vm_compact(vm);", "may not call vm_compact"),
        ("daemon/images/a.c", "    {vm_compact},", "may not call vm_compact"),
        ("daemon/store/a.c", '    json_object_get(record, "state");', None),
        ("daemon/vm/a.c", '    json_object_get(vm->record, "state");', "keys of a VM's record"),
        ("daemon/a.c", '    json_pack("{sn}", "restack");', "keys of a VM's record"),
        ("daemon/a.c", "    file_remove(path, &(struct error){0});", "log this error"),
        ("vmm/a.c", "    unlink(path);", "POSIX"),
        ("host/linux/a.c", "    unlink(path);", None),
    ],
)
def test_each_rule_is_held(tmp_path, path, line, complaint):
    files = {"daemon/snapshots/b.c": "void vm_compact(struct vm *vm)\n{\n}", path: line}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    result = subprocess.run(
        [sys.executable, CHECK, path], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (bool(complaint), "")
    assert complaint in result.stdout if complaint else not result.stdout
