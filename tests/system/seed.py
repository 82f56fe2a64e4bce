"""The seed of the random tests: the same for one commit, and another for the next."""

import os
import subprocess
import time
from pathlib import Path


def seed() -> str:
    """BERTH_TEST_SEED overrides it. It is printed, and so appears in the report of a failure."""
    chosen = os.environ.get("BERTH_TEST_SEED") or commit() or time.strftime("%F")
    print(f"BERTH_TEST_SEED={chosen}")
    return chosen


def commit() -> str:
    """Empty outside a repository."""
    command = ["git", "rev-parse", "--short=12", "HEAD"]
    try:
        result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return result.stdout.strip() if result.returncode == 0 else ""
