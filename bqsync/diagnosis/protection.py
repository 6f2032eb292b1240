"""Check the keys, policy tags and row policies that a run would meet."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from bqsync.diagnosis.probes import Prober
from bqsync.errors import Failure, ServiceError
from bqsync.gcp.failures import is_key_denial
from bqsync.model import commands
from bqsync.model.actions import Query
from bqsync.model.diagnosis import Caller, Finding, Resource, Side
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.schema import Path, policy_tags
from bqsync.planning.security import destination_key
from bqsync.session.session import Session
from bqsync.sql.metadata import caller_query, column_probe
from bqsync.sql.templates import render

Checked = tuple[Resource, Finding | None]

# Any other kind of grantee stands for many accounts, which BigQuery does not list.
_ONE_ACCOUNT = ("user:", "serviceAccount:", "principal:", "deleted:")


def check_keys(session: Session, prober: Prober, all_sides: Sequence[Sides]) -> Iterator[Checked]:
    """A table's key is used by its own project, and a query's by the project that runs it.

    Each is tried by a query there that reads no table, since a dry run may not use the key.
    """
    settings = session.settings
    uses: dict[tuple[str, str, str], tuple[Side, str]] = {}
    for sides in all_sides:
        name, location = sides.destination.name, sides.destination.location
        for table in _tables(session, sides):
            if key := destination_key(settings, sides, table.key):
                uses[key, name.project, location] = "destination", f"for tables in {name.project}"
        queries: dict[Side, tuple[str | None, str]] = {
            "source": (settings.source_query_key, sides.source.location),
            "destination": (settings.destination_query_key, location),
        }
        for side, (key, where) in queries.items():
            if key:
                project = settings.job_project(name, side == "source")
                uses.setdefault((key, project, where), (side, f"for queries in {project}"))
    for (key, project, location), (side, use) in uses.items():
        error = prober.run(side, project, Query(caller_query(), location, key))
        if error and (is_key_denial(error) or key in str(error)):
            yield Resource("key", key, use, False), _key_problem(session, key, project, error)
        else:
            yield Resource("key", key, use, None if error else True), None


def check_tags(
    session: Session, prober: Prober, all_sides: Sequence[Sides], members: Mapping[Side, str]
) -> Iterator[Checked]:
    """Each of the source's tags is tried on one of its columns."""
    columns: dict[str, tuple[Sides, Object, Path]] = {}
    for sides in all_sides:
        for table in _tables(session, sides):
            for path, tag in policy_tags(table.fields).items():
                if tag not in columns or len(path) < len(columns[tag][2]):
                    columns[tag] = sides, table, path
    for tag, (sides, table, path) in columns.items():
        column = f"{table.name}.{'.'.join(path)}"
        project = session.settings.job_project(sides.destination.name, reads_source=True)
        query = Query(column_probe(table, path[0]), sides.source.location)
        error = prober.dry_run("source", project, query)
        # A record may hold another tag, and the denial may be for that one.
        if error and "policy tag" in str(error) and (len(path) == 1 or column in str(error)):
            role = "roles/datacatalog.categoryFineGrainedReader"
            fix = commands.grant(members["source"], role, tag)
            problem = Finding(f"{members['source']} may not read the column {column}", fix)
            yield Resource("policy tag", tag, f"on {column}", False), problem
        else:
            yield Resource("policy tag", tag, f"on {column}", None if error else True), None
        if mapped := session.settings.policy_tags.get(tag):
            yield _mapped_tag(tag, mapped, sides.destination.location)


def check_row_policies(
    session: Session, all_sides: Sequence[Sides], callers: Sequence[Caller]
) -> dict[ObjectName, Finding]:
    """Return a problem for each source table whose policies surely hide rows from a caller.

    The copy gets the same policies, so the destination's caller needs a TRUE one too.
    """
    members = [caller.member for caller in callers if caller.member]
    tables = (table for sides in all_sides for table in _tables(session, sides))
    problems = {}
    for table in tables if session.settings.copy_data else ():
        full = [g for p in table.row_policies or () if p.shows_every_row for g in p.grantees]
        if not table.row_policies or not all(each.startswith(_ONE_ACCOUNT) for each in full):
            continue
        if lacking := [each for each in members if each.lower() not in map(str.lower, full)]:
            policy = {"policy": "bqsync_all_rows", "grantees": members, "predicate": "TRUE"}
            sql = render("ddl/create_row_policy", name=table.name, replace=True, **policy)
            project = f"--project_id={table.name.parent.project}"
            problems[table.name] = Finding(
                f"no row policy of {table.name} lets {' or '.join(lacking)} see every row",
                shlex.join(["bq", project, "query", "--nouse_legacy_sql", sql.replace("\n", " ")]),
            )
    return problems


def _mapped_tag(tag: str, mapped: str, location: str) -> Checked:
    """Only its location can be checked without setting it."""
    use = f"in place of {tag}"
    if f"/locations/{location.lower()}/" in mapped.lower():
        return Resource("policy tag", mapped, use, None), None
    message = f"the policy tag {mapped} is not in the destination's location, {location}"
    fix = f"add --policy-tag {tag}=TAG, with a tag of a taxonomy in {location}"
    return Resource("policy tag", mapped, use, False), Finding(message, fix)


def _key_problem(session: Session, key: str, project: str, error: ServiceError) -> Finding:
    message = f"the key {key} cannot be used in {project}: {error}"
    if error.failure is not Failure.DENIED and not is_key_denial(error):
        return Finding(message, "add --kms-key SOURCE_KEY=KEY, with a key in the data's location")
    account = "bq-PROJECT_NUMBER@bigquery-encryption.iam.gserviceaccount.com"
    with suppress(ServiceError):
        account = session.connection.rest.key_account(project)
    role = "roles/cloudkms.cryptoKeyEncrypterDecrypter"
    return Finding(message, commands.grant(f"serviceAccount:{account}", role, key))


def _tables(session: Session, sides: Sides) -> Iterator[Object]:
    tables = (each for each in sides.source.objects if each.kind is Kind.TABLE)
    return (table for table in tables if session.settings.in_scope(Kind.TABLE, table.name))
