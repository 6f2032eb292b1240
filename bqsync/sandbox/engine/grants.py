"""GRANT and REVOKE statements."""

from bqsync.sandbox.engine import tables
from bqsync.sandbox.engine.create import TABLE_TYPES, dataset_name, read_kind
from bqsync.sandbox.engine.messages import QueryReply
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.errors import UnsupportedError, invalid_query
from bqsync.sandbox.warehouse import Json, StoredDataset, StoredTable, iam

_ENTRY_KEYS = {
    "user": "userByEmail",
    "serviceAccount": "userByEmail",
    "group": "groupByEmail",
    "domain": "domain",
}


def run_grant_or_revoke(verb: str, cursor: TokenCursor, scope: NameScope) -> QueryReply:
    session = scope.plan.session
    roles = list(cursor.until("ON").each(TokenCursor.take))
    cursor.expect("ON")
    kind = read_kind(cursor, f"{verb} ON")
    path = cursor.path()
    cursor.expect("TO" if verb == "GRANT" else "FROM")
    members = [text.removeprefix("specialGroup:") for text in cursor.each(TokenCursor.take)]
    if not roles or not members:
        raise cursor.error("a role and a user")
    if session.undo is not None:
        raise invalid_query("DCL statements are not supported in a transaction")
    if unknown := [role for role in roles if "roles/" not in role]:
        raise invalid_query(f"Role {unknown[0]} is not supported for this resource")
    iam.check_members(members)
    result = QueryReply(statement_type=f"{verb}_ON_{kind.split()[-1]}")
    if kind == "SCHEMA":
        dataset = session.dataset(*dataset_name(path, scope))
        entries = _changed_access(dataset, verb, [_entry(r, m) for r in roles for m in members])
        result.needs = [("bigquery.datasets.update", f"{dataset.project}.{dataset.name}")]
        if not session.query.dry_run:
            dataset.resource["access"] = entries
            dataset.touch()
        return result
    if kind not in ("TABLE", "VIEW", "EXTERNAL TABLE"):
        raise UnsupportedError(f"{verb} ON {kind}")
    table = tables.find_table(path, scope)
    if table.type != TABLE_TYPES[kind]:
        raise invalid_query(f"{table.id} is of type {table.type}, not {kind}")
    result.needs = [("bigquery.tables.setIamPolicy", ".".join(table.id))]
    if not session.query.dry_run:
        session.query.spend_update(table.id)
        bindings = _changed_bindings(table, verb, roles, members)
        iam.store_policy(table, bindings, session.warehouse.tick())
    return result


def _changed_bindings(
    table: StoredTable, verb: str, roles: list[str], members: list[str]
) -> list[Json]:
    held = {b["role"]: set(b["members"]) for b in table.iam_policy.get("bindings", ())}
    for role in roles:
        before = held.get(role, set())
        held[role] = before.union(members) if verb == "GRANT" else before.difference(members)
    return [{"role": role, "members": sorted(each)} for role, each in held.items()]


def _changed_access(dataset: StoredDataset, verb: str, named: list[Json]) -> list[Json]:
    others = [entry for entry in dataset.resource["access"] if entry not in named]
    entries = [*others, *named] if verb == "GRANT" else others
    if not any(entry.get("role") == "OWNER" for entry in entries):
        raise invalid_query("Dataset access must keep at least one OWNER")
    return entries


def _entry(role: str, member: str) -> Json:
    kind, _, name = member.partition(":")
    if kind in _ENTRY_KEYS:
        grantee = {_ENTRY_KEYS[kind]: name}
    else:
        grantee = {"specialGroup" if member == "allAuthenticatedUsers" else "iamMember": member}
    return {"role": iam.BASIC_ROLES.get(role, role), **grantee}
