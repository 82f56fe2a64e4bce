"""tests/run.py, which decides whether CI passes, judged on small programs that skip and fail."""

import subprocess
import sys

import pytest
from windows_skips import REASONS

from tests import run

LISTED = "this kernel has no Landlock"
CMOCKA_PROGRAM = """
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>
#include <cmocka.h>
static void first(void **state) { print_message("%s\\n"); }
static void second(void **state) { %s; }
int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(first), cmocka_unit_test(second)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""


def check_verdict(verdict, folder, *arguments):
    """Beside the test in question, one other has passed."""
    command = [sys.executable, run.__file__, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    failed = verdict != "skipped"
    assert result.stdout.endswith(f"1 passed, {failed:d} failed, {not failed:d} skipped\n"), result
    assert result.returncode == failed
    assert ("not in allowed_skips.txt" in result.stdout) == (verdict == "unlisted")


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (f'print_message("noise\\n{LISTED}\\n"); skip()', "skipped"),
        (f'print_message("skipped: {LISTED}\\n"); skip()', "skipped"),
        (f'print_message("{LISTED} today\\n"); skip()', "unlisted"),
        ("skip()", "unlisted"),
        ("fail()", "failed"),
        ("_exit(0)", "failed"),
    ],
    ids=range(6),
)
def test_verdicts_on_cmocka(tmp_path, body, verdict):
    (tmp_path / "sample.c").write_text(CMOCKA_PROGRAM % (LISTED, body))
    subprocess.run(["gcc", "sample.c", "-lcmocka", "-o", "sample"], cwd=tmp_path, check=True)
    check_verdict(verdict, tmp_path, tmp_path / "sample")


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (f"@pytest.mark.skip(reason='{LISTED}')\ndef test(): pass", "skipped"),
        ("def test(): pytest.skip('set BERTH_LONG_TESTS=1 for this')", "skipped"),
        ("def test(): pytest.skip()", "unlisted"),
        ("def test(): pytest.xfail('it is broken')", "unlisted"),
        ("pytest.importorskip('no_such_module')", "unlisted"),
        ("def test(): assert False", "failed"),
    ],
    ids=range(6),
)
def test_verdicts_on_pytest(tmp_path, monkeypatch, source, verdict):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # plugins take a second to load
    (tmp_path / "test_first.py").write_text("def test(): pass")
    (tmp_path / "test_second.py").write_text(f"import pytest\n{source}")
    check_verdict(verdict, tmp_path, "--", tmp_path)


def test_the_reasons_of_the_whole_windows_run_are_listed():
    """CI makes only the quick run, which meets few of them."""
    assert [reason for reason in REASONS if not run.is_allowed_skip(reason)] == []
