"""Run data-diff against a sandbox, and print its counts. Needs an interpreter that has it.

It gets anonymous credentials and no tracking, and every connection not to loopback is refused.
"""

import argparse
import json
import os
import sys
from urllib.parse import urlsplit

from older_tool import LOOPBACK, refuse_other_hosts


def main(options: argparse.Namespace) -> None:
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ["BIGQUERY_EMULATOR_HOST"] = options.endpoint
    sys.addaudithook(refuse_other_hosts)

    import google.auth
    from google.auth.credentials import AnonymousCredentials

    google.auth.default = lambda *_, **__: (AnonymousCredentials(), "bench")

    import data_diff

    data_diff.disable_tracking()
    segments = []
    for table in options.tables:
        project, dataset, name = table.split(".")
        segments.append(
            data_diff.connect_to_table(
                f"bigquery://{project}/{dataset}",
                f"{dataset}.{name}",
                options.key,
                extra_columns=tuple(options.columns.split(",")),
            )
        )
    changed = {row[0] for _, row in data_diff.diff_tables(*segments, algorithm="hashdiff")}
    print(json.dumps({"changed": len(changed)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs=2, metavar="TABLE")
    parser.add_argument("--key", required=True)
    parser.add_argument("--columns", required=True)
    parser.add_argument("--endpoint", required=True)
    given = parser.parse_args()
    if urlsplit(given.endpoint).hostname != LOOPBACK:
        parser.error(f"--endpoint must be on {LOOPBACK}")
    main(given)
