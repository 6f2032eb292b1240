"""Rows written to a bucket, by an extract job or by EXPORT DATA."""

from __future__ import annotations

import gzip
from dataclasses import dataclass

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.formats import avro, csv_files, json_lines
from bqsync.sandbox.storage.store import Store
from bqsync.sandbox.warehouse import Rows
from bqsync.sandbox.web.messages import unsupported

_LARGEST_SINGLE_FILE_BYTES = 1 << 30
_MOST_URIS = 500


@dataclass(frozen=True)
class FileFormat:
    name: str
    compression: str | None = None
    avro_logical_types: bool = False
    header: bool = False
    delimiter: str = ","

    def encode(self, rows: Rows) -> bytes:
        name, compression = self.name.upper(), (self.compression or "NONE").upper()
        if compression not in ("NONE", *(("DEFLATE", "SNAPPY") if name == "AVRO" else ("GZIP",))):
            raise invalid(f"{compression} compression is not supported for {name}")
        match name:
            case "AVRO":
                compressed = compression != "NONE"
                return avro.write(
                    rows, logical_types=self.avro_logical_types, compressed=compressed
                )
            case "JSON" | "NEWLINE_DELIMITED_JSON":
                content = json_lines.write(rows)
            case "CSV":
                content = csv_files.write(rows, header=self.header, delimiter=self.delimiter)
            case _:
                raise unsupported(f"exporting as {name}")
        return gzip.compress(content, compresslevel=1) if compression == "GZIP" else content


def write_files(
    store: Store, uris: list[str], rows: Rows, file_format: FileFormat, rows_per_file: int
) -> list[int]:
    """Return the number of files for each URI. Older files that match are left where they are."""
    targets = [store.locate(uri) for uri in uris]
    wildcards = all("*" in pattern for _, pattern in targets)
    if len(uris) > _MOST_URIS or (len(uris) > 1 and not wildcards):
        raise invalid(f"Give one URI, or up to {_MOST_URIS} that each hold a wildcard")
    if any("/" in pattern.partition("*")[2] for _, pattern in targets):
        raise invalid("A wildcard is allowed only in the file name")
    if not wildcards and rows.size_bytes > _LARGEST_SINGLE_FILE_BYTES:
        raise invalid("Table too large to be exported to a single file. Use a wildcard URI")
    step = rows_per_file if wildcards else max(len(rows), 1)
    files = [file_format.encode(rows.slice(at, step)) for at in range(0, max(len(rows), 1), step)]
    shares = [files[position :: len(uris)] for position in range(len(uris))]
    for (bucket, pattern), share in zip(targets, shares, strict=True):
        for number, content in enumerate(share):
            store.put(bucket, pattern.replace("*", f"{number:012d}"), content, {})
    return [len(share) for share in shares]
