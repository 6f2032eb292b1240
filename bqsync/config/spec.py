"""The request, in plain values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What to sync, and how. Each field means what the option of the same name does.

    `pairs` and `refs` are `SOURCE=DESTINATION` texts. `only`, if given, limits the run to these
    source objects, each `project.dataset.name` or a prefix of that ending in `*`. `check_depth`
    defaults to -1 for a sync and to "all" for a verification. Nothing is checked until the spec
    is used, and then everything that is wrong is reported at once.
    """

    pairs: Sequence[str]
    refs: Sequence[str] = ()
    src_bucket: str | None = None
    dst_bucket: str | None = None
    src_location: str | None = None
    dst_location: str | None = None

    copy_data: bool = True
    copy_types: Collection[str] = ("TABLE", "VIEW", "ROUTINE", "MATERIALIZEDVIEW")
    table_or_views_to_copy: Sequence[str] = ()
    table_or_views_to_exclude: Sequence[str] = ()
    only: Collection[str] | None = None
    remove_deleted_tables: bool = True

    check_depth: int | str | None = None
    time_columns: str | None = None
    days_before_latest_day: int | None = None
    latest_date: date | str | None = None
    do_day_partition_deep_check: bool = False

    query_cmek: Sequence[str | None] = ()
    kms_keys: Mapping[str, str] = field(default_factory=dict)
    policy_tags: Mapping[str, str] = field(default_factory=dict)
    on_unmapped_tag: str | None = None
    access: str = "merge"
    allow_public_access: bool = False

    allow_unsafe_routines: bool = False
    allow_mass_delete: bool = False
    max_delete: int | None = None
    max_bytes_billed: int | None = None

    analysis_project: str | None = None
    price_per_tib: float = 6.25
    transfer_price_per_gib: float = 0.05
    concurrency: int = 500
    endpoint: str | None = None
