"""The names of what a run makes for itself: the ledger, staging tables, folders and jobs."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import Self

from bqsync.model.names import DatasetName, Folder, ObjectName

LEDGER = "_bqsync_ledger"
_RUN = r"[0-9]{10}r[0-9a-f]{8}"
_STAGING = re.compile(rf"_bqsync_({_RUN})_[0-9a-f]{{16}}")
_FOLDER = re.compile(rf"([0-9a-f]{{12}})/({_RUN})/")


@dataclass(frozen=True, slots=True)
class RunId:
    """The id of a run: its start time in seconds, `r`, and eight random hex digits."""

    text: str

    @classmethod
    def new(cls, now: float) -> Self:
        return cls(f"{int(now):010}r{secrets.token_hex(4)}")

    @staticmethod
    def is_valid(text: str) -> bool:
        return re.fullmatch(_RUN, text) is not None

    @classmethod
    def of_staging(cls, table: str) -> Self | None:
        """Return the run that made this table, or None if it is not bqsync's."""
        match = _STAGING.fullmatch(table)
        return cls(match[1]) if match else None

    @classmethod
    def of_folder(cls, folder: Folder) -> Self | None:
        runs = re.findall(rf"bqsync/[0-9a-f]{{12}}/({_RUN})/", folder.prefix)
        return cls(runs[-1]) if runs else None

    @property
    def started(self) -> int:
        return int(self.text[:10])

    def staging(self, table: ObjectName, purpose: str) -> ObjectName:
        return table.parent.child(f"_bqsync_{self.text}_{digest(table.name, purpose)}")

    def folder(self, bucket: Folder, destination: DatasetName) -> Folder:
        return files_root(bucket).child(dataset_token(destination), self.text)

    def job(self, dataset: DatasetName, step: str, attempt: int) -> str:
        return self.job_of(dataset, digest(step), attempt)

    def job_of(self, dataset: DatasetName, step_digest: str, attempt: int) -> str:
        return f"{job_prefix(dataset)}{self.text}_{step_digest}_{attempt}"

    def __str__(self) -> str:
        return self.text


# Stands in for a run in printed SQL, so that the same input gives the same bytes.
NO_RUN = RunId("0000000000r00000000")


def dataset_token(dataset: DatasetName) -> str:
    return digest(dataset, length=12)


def job_prefix(dataset: DatasetName) -> str:
    return f"bqsync_{dataset_token(dataset)}_"


def files_root(bucket: Folder) -> Folder:
    return bucket.child("bqsync")


def owner_of_file(root: Folder, name: str) -> tuple[str, RunId] | None:
    """Return the dataset token and the run that a file belongs to, if it is bqsync's."""
    match = _FOLDER.match(name, len(root.prefix))
    return (match[1], RunId(match[2])) if match else None


def digest(*values: object, length: int = 16) -> str:
    text = "\n".join(map(str, values))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
