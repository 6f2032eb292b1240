"""Run the bqsync of bqtools-json against a sandbox. Needs an interpreter that has that package.

It has no option for an endpoint, and some of its calls ignore the emulator variables. So it gets
anonymous credentials, and every connection that is not to loopback is refused.
"""

import argparse
import logging
import os
import sys
from datetime import datetime
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


def refuse_other_hosts(event: str, arguments: tuple) -> None:
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host != LOOPBACK:
        raise PermissionError(f"the benchmark connects to {LOOPBACK} only, not to {host}")


def main(options: argparse.Namespace) -> int:
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ["BIGQUERY_EMULATOR_HOST"] = os.environ["STORAGE_EMULATOR_HOST"] = options.endpoint
    os.environ["BOTO_CONFIG"] = os.devnull
    sys.addaudithook(refuse_other_hosts)

    import google.auth
    from google.auth.credentials import AnonymousCredentials

    google.auth.default = lambda *_, **__: (AnonymousCredentials(), "bench")

    import bqtools

    logging.basicConfig(level=logging.WARNING)
    sources, destinations = zip(*(pair.split("=") for pair in options.pairs), strict=True)
    coordinator = bqtools.MultiBQSyncCoordinator(
        list(sources),
        list(destinations),
        options.src_bucket,
        options.dst_bucket,
        # The default of its command line.
        copy_types=["TABLE", "VIEW", "ROUTINE", "MATERIALIZEDVIEW"],
        latest_date=options.latest_date,
        days_before_latest_day=options.days_before_latest_day,
    )
    coordinator.sync()
    return 1 if coordinator.tables_failed_sync or coordinator.views_failed_sync else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", metavar="SOURCE=DESTINATION")
    parser.add_argument("--endpoint", required=True)
    parser.add_argument("--src-bucket")
    parser.add_argument("--dst-bucket")
    parser.add_argument("--latest-date", type=datetime.fromisoformat)
    parser.add_argument("--days-before-latest-day", type=int)
    parser.add_argument("--price-per-tib", help="ignored")
    parser.add_argument("--allow-overwrite", action="store_true", help="ignored")
    given = parser.parse_args()
    if urlsplit(given.endpoint).hostname != LOOPBACK:
        parser.error(f"--endpoint must be on {LOOPBACK}")
    sys.exit(main(given))
