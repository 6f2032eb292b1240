"""Plans, results and proofs made by hand."""

from datetime import UTC, datetime, timedelta

from bqsync.model import actions
from bqsync.model.fingerprints import Fingerprint
from bqsync.model.names import DatasetName, Folder, Pair
from bqsync.model.objects import Kind
from bqsync.model.plan import (
    Cost,
    Outcome,
    PartitionState,
    Plan,
    Prices,
    Risk,
    State,
    Step,
    Subject,
)
from bqsync.model.proof import Exclusion, ObjectProof, PartitionProof, Proof, QueryRecord, Verdict
from bqsync.model.results import SyncResult

SOURCE = DatasetName("us", "sales")
DESTINATION = DatasetName("eu", "sales")
PAIRS = (Pair(source=SOURCE, destination=DESTINATION),)
STARTED = datetime(2025, 3, 1, 2, 0, tzinfo=UTC)
HOSTILE = "[red]x[/] :smile: \x1b[2J\x07 <img src=x onerror=alert(1)> `|\u202e\r\n-- ; DROP TABLE t"


def days(n):
    return [f"{datetime(1990, 1, 1) + timedelta(days=day):%Y%m%d}" for day in range(n)]


def subject(name, kind=Kind.TABLE):
    return Subject(kind, DESTINATION if kind is Kind.DATASET else DESTINATION.child(name))


def outcome(name, state, kind=Kind.TABLE, **fields):
    source = SOURCE if kind is Kind.DATASET else SOURCE.child(name)
    return Outcome(subject=subject(name, kind), source=source, state=state, **fields)


def step(name, action, reason="a reason", kind=Kind.TABLE, risk=Risk.ADD, **fields):
    return Step(
        id=name, subject=subject(name, kind), action=action, reason=reason, risk=risk, **fields
    )


def plan(outcomes=(), steps=(), **fields):
    return Plan(
        pairs=PAIRS,
        source_location="US",
        destination_location="EU",
        outcomes=tuple(outcomes),
        steps=tuple(steps),
        prices=Prices(6.25, 0.05),
        **fields,
    )


def result(outcomes=(), **fields):
    return SyncResult(
        run="1740794400r0a1b2c3d",
        started=STARTED,
        ended=STARTED + timedelta(seconds=83),
        plan=plan(outcomes),
        outcomes=tuple(outcomes),
        cost=Cost(9, 3 * 2**20, 30 * 2**20, 5 * 2**30, 0.25),
        **fields,
    )


def checked(name, verdict, kind=Kind.TABLE, **fields):
    return ObjectProof(
        kind=kind,
        source=SOURCE.child(name),
        destination=DESTINATION.child(name),
        verdict=verdict,
        **fields,
    )


def partition(id, verdict=Verdict.EQUAL, rows=(5, 5), columns=()):
    source, destination = (Fingerprint(n, (-(2**70) - 1,), 0.5) if n else None for n in rows)
    return PartitionProof(
        id=id, verdict=verdict, source=source, destination=destination, columns=columns
    )


def proof(objects=(), depth="all", out_of_scope=(), **fields):
    return Proof(
        started=STARTED,
        ended=STARTED + timedelta(seconds=4),
        pairs=PAIRS,
        depth=depth,
        objects=tuple(objects),
        out_of_scope=tuple(out_of_scope),
        cost=Cost(4, 2**30, 2**30, 0, 0.006),
        **fields,
    )


def copy(name, partition="", **fields):
    return actions.Copy(
        source=actions.Piece(SOURCE.child(name), partition),
        destination=actions.Piece(DESTINATION.child(name), partition),
        location="EU",
        key=None,
        **fields,
    )


def busy_outcomes():
    states = dict.fromkeys(days(30), PartitionState.SAME)
    states |= dict.fromkeys(days(30)[-6:], PartitionState.COPIED)
    states |= dict.fromkeys(days(2), PartitionState.SHALLOW)
    return [
        outcome("", State.UPDATED, Kind.DATASET, reason="access differs"),
        outcome(
            "orders",
            State.COPIED,
            reason="6 partitions differ",
            route="copy jobs, within one location",
            description="One row for each order",
            partitions=states,
            warnings=("2 rows are in the streaming buffer",),
        ),
        outcome(
            "recent",
            State.UPDATED,
            Kind.VIEW,
            reason="its query changed",
            sql=("SELECT id\nFROM sales.orders", "SELECT id, day\nFROM sales.orders"),
        ),
        outcome("shops", State.UNCHANGED, partitions={"": PartitionState.SAME}),
        outcome("old", State.REMOVED, reason="gone from the source"),
        outcome("churn", State.SKIPPED, Kind.MODEL, reason="models are not copied"),
        outcome("purge", State.REFUSED, Kind.ROUTINE, reason="writes to us.logs", code="unsafe"),
    ]


def busy_plan():
    access = actions.ChangeAccess(
        DESTINATION,
        add=(
            {"role": "READER", "groupByEmail": "bi@example.com", "condition": {"expression": "c"}},
            {"view": {"projectId": "eu", "datasetId": "marts", "tableId": "v"}},
        ),
        remove=({"role": "WRITER", "iamMember": "allUsers"},),
        renew=({"dataset": {"dataset": {"projectId": "eu", "datasetId": "marts"}}},),
    )
    view = {"view": {"query": "SELECT id, day\nFROM sales.orders", "useLegacySql": False}}
    update = actions.UpdateTable(DESTINATION.child("recent"), Kind.VIEW, view, view)
    drop = actions.Drop(actions.Piece(DESTINATION.child("old")), Kind.TABLE)
    steps = [
        *(
            step("orders", copy("orders", d), "rows differ", bytes_moved=2**20)
            for d in days(30)[-6:]
        ),
        step("orders", actions.RemoveFiles(Folder("eu-stage", "a/")), "left by an earlier run"),
        step("recent", update, "its query changed", Kind.VIEW, Risk.OVERWRITE),
        step("", actions.Checkpoint(), "all went well", Kind.DATASET),
        step("old", drop, "gone from the source", risk=Risk.DESTROY),
        step("", access, "the source has other grants", Kind.DATASET),
    ]
    spent = Cost(2, 2**20, 20 * 2**20, 0, 0.0001)
    return plan(busy_outcomes(), steps, warnings=("eu-stage has no default key",), spent=spent)


def busy_proof():
    query = QueryRecord(
        table=SOURCE.child("orders"), sql="SELECT 1", project="eu", location="US", job_id="job_1"
    )
    partitions = [partition(day) for day in days(30)]
    partitions[3] = partition("19900104", Verdict.DIFFERENT, columns=("total", "lines.sku"))
    partitions[20] = partition("19900121", Verdict.DIFFERENT, rows=(5, 0))
    return proof(
        [
            checked("shops", Verdict.EQUAL, partitions=(partition(""),)),
            checked(
                "orders",
                Verdict.DIFFERENT,
                reasons=("2 partitions differ",),
                partitions=tuple(partitions),
                queries=(query,),
            ),
            checked("clicks", Verdict.NOT_CHECKED, reasons=("it changed during the check",)),
        ],
        out_of_scope=[Exclusion(kind=Kind.TABLE, name=SOURCE.child("tmp"), reason="not selected")],
    )


def hostile_plan():
    table = DESTINATION.child(HOSTILE)
    access = actions.ChangeAccess(DESTINATION, add=({"role": HOSTILE, "domain": HOSTILE},))
    texts = dict.fromkeys(("reason", "code", "description", "route"), HOSTILE)
    sql = (f"SELECT 1\n```\n{HOSTILE}", f"SELECT 2\n```\n{HOSTILE}")
    query = actions.Query(f"SELECT 1 /* {HOSTILE} */", HOSTILE)
    return plan(
        [outcome(HOSTILE, State.FAILED, warnings=(HOSTILE,), sql=sql, **texts)],
        [
            step(HOSTILE, copy(HOSTILE), HOSTILE),
            step(HOSTILE, access, HOSTILE),
            step(HOSTILE, actions.ChangeRows(table, query), HOSTILE, conditional=True),
        ],
        warnings=(HOSTILE,),
    )
