"""Run the real dbt on the sample project. As a script, refresh the manifest fixture."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures" / "dbt"
MANIFEST = FIXTURES / "manifest.json"
# Made absolute now, since tests change folder.
DBT = (found := shutil.which(os.environ.get("DBT", "dbt"))) and Path(found).absolute()

_VOLATILE = {"created_at", "generated_at", "invocation_id", "invocation_started_at"}
_VOLATILE |= {"run_started_at", "project_id", "user_id", "root_path"}


def parse(folder, extra_files=None):
    """Return the manifest of a copy of the sample project, with these files added."""
    project = shutil.copytree(FIXTURES / "project", Path(folder) / "project")
    for name, text in (extra_files or {}).items():
        (project / name).write_text(text, encoding="utf-8")
    done = subprocess.run(
        [DBT, "--no-send-anonymous-usage-stats", "--warn-error", "parse"],
        cwd=project,
        env=os.environ | {"DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": str(project)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((project / "target" / "manifest.json").read_text(encoding="utf-8"))


def _without_volatile(value):
    if not isinstance(value, dict):
        return value
    return {key: _without_volatile(item) for key, item in value.items() if key not in _VOLATILE}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # dbt's own macros are nine tenths of a manifest, and bqsync reads none of them.
        manifest = _without_volatile(parse(scratch) | {"macros": {}, "docs": {}})
    MANIFEST.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n", encoding="utf-8")
