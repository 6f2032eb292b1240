"""Decide whether `--clone` can make a table a zero-copy clone of its source.

A clone is all of the source as it is now, with the source's columns, key, tags and row policies.
It serves only where the copy is to be exactly that.
"""

from bqsync.compare import schema
from bqsync.compare.resources import inherits_defaults
from bqsync.model.objects import Object
from bqsync.model.schema import policy_tags
from bqsync.planning.security import resource_tags
from bqsync.planning.transfer.routes import Move


def why_no_clone(move: Move, old: Object | None) -> str | None:
    """Say why a clone cannot take the place of the table `old`, if it cannot."""
    context, source, desired = move.context, move.source, move.desired
    refusal = context.unclonable.get(move.table)
    tags, old_tags = resource_tags(source), resource_tags(old) if old else {}
    obstacles = {
        "the destination is in another location": move.sides.crosses,
        "no one identity can both read and write": move.needs_files,
        "a script cannot swap a clone in": context.settings.by_script,
        "it has rules, or is read as of an instant": source.reading,
        "its source is in a linked dataset": move.sides.source.get("linkedDatasetSource"),
        "its source has fine-grained DML": source.fine_grained,
        "some partitions are to be left out or kept": not move.may_truncate,
        "its key is not the source's": source.key != desired.key,
        "its policy tags are not the source's": (
            policy_tags(source.fields) != policy_tags(desired.fields)
        ),
        "its row policies are not the source's": {*move.policies} != {*(source.row_policies or ())},
        "its row policies cannot be listed": move.unseen_policies and desired.row_policies,
        "its resource tags are not the source's": tags != old_tags,
        "its columns are in another order": not schema.same_order(
            destination=source.fields, desired=desired.fields
        ),
        "rows are streamed into the destination": old and old.streaming,
        "a clone could inherit its dataset's defaults": inherits_defaults(move.sides.destination),
        f"the clone failed: {refusal}": refusal,
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), None)
