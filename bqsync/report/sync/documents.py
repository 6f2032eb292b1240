"""The JSON that `--json` prints. Every key is public, so each is written out here by name."""

from collections import Counter

from bqsync.model.fingerprints import Fingerprint
from bqsync.model.partitioning import WHOLE, partition_order
from bqsync.model.plan import Outcome, Plan, State, Step
from bqsync.model.proof import ObjectProof, PartitionProof, Proof, QueryRecord, Verdict
from bqsync.model.results import SyncResult
from bqsync.model.schema import Json
from bqsync.model.times import time_text
from bqsync.report.fields import cost_fields, envelope, finite, iso_time, loss_fields, pair_fields
from bqsync.report.sync import summary
from bqsync.report.sync.steps import describe, is_bookkeeping


def plan_document(plan: Plan) -> Json:
    return {
        **envelope("plan", ok=plan.ok),
        "has_changes": plan.has_changes,
        "as_of": iso_time(plan.as_of),
        "pairs": pair_fields(plan.pairs),
        "source_location": plan.source_location,
        "destination_location": plan.destination_location,
        "summary": _summary(plan.outcomes),
        "estimate": cost_fields(plan.estimate),
        "cost": cost_fields(plan.spent),
        "warnings": list(plan.warnings),
        "objects": [_outcome(outcome) for outcome in plan.outcomes],
        "steps": [_step(step) for step in plan.steps if not is_bookkeeping(step)],
    }


def sync_document(result: SyncResult) -> Json:
    return {
        **envelope(result.command, ok=result.ok),
        "interrupted": result.interrupted,
        "run": result.run,
        "as_of": iso_time(result.as_of),
        "undo": result.undo,
        "started": time_text(result.started),
        "ended": time_text(result.ended),
        "pairs": pair_fields(result.plan.pairs),
        "source_location": result.plan.source_location,
        "destination_location": result.plan.destination_location,
        "summary": _summary(result.outcomes) | (_left_out(result) if result.is_apply else {}),
        "cost": cost_fields(result.cost),
        "warnings": summary.sync_warnings(result),
        "objects": [_outcome(outcome) for outcome in result.outcomes],
    }


def proof_document(proof: Proof) -> Json:
    verdicts = Counter(checked.verdict for checked in proof.objects)
    return {
        **envelope("verify", ok=proof.verdict is Verdict.EQUAL),
        "verdict": proof.verdict.value,
        "started": time_text(proof.started),
        "ended": time_text(proof.ended),
        "pairs": pair_fields(proof.pairs),
        "check_depth": proof.depth,
        "window": proof.window or None,
        "as_of": iso_time(proof.as_of),
        "summary": {
            "equal": verdicts[Verdict.EQUAL],
            "different": verdicts[Verdict.DIFFERENT],
            "not_checked": verdicts[Verdict.NOT_CHECKED],
            "out_of_scope": len(proof.out_of_scope),
        },
        "cost": cost_fields(proof.cost),
        "warnings": list(proof.warnings),
        "objects": [_checked(checked) for checked in proof.objects],
        "out_of_scope": [
            {"kind": left.kind.value, "name": str(left.name), "reason": left.reason}
            for left in proof.out_of_scope
        ],
    }


def _summary(outcomes: tuple[Outcome, ...]) -> Json:
    counts = summary.StateCounts.of(outcomes)
    return {
        "copied": counts.copied,
        "unchanged": counts.states[State.UNCHANGED],
        "removed": counts.states[State.REMOVED],
        "failed": counts.states[State.FAILED],
        "refused": counts.states[State.REFUSED],
        "blocked": counts.states[State.BLOCKED],
        "skipped": counts.states[State.SKIPPED],
        "undecided": counts.states[State.UNDECIDED],
        "shallow_partitions": summary.shallow_count(outcomes),
        "destructive": sum(outcome.destructive for outcome in outcomes),
        "emptied": sum(outcome.emptied for outcome in outcomes),
        "loss": loss_fields(summary.total_loss(outcomes)),
    }


def _left_out(result: SyncResult) -> Json:
    return {"not_in_plan": summary.not_in_plan(result.outcomes)}


def _outcome(outcome: Outcome) -> Json:
    return {
        "kind": outcome.subject.kind.value,
        "source": str(outcome.source) if outcome.source else None,
        "destination": str(outcome.subject.name),
        "state": outcome.state.value,
        "reason": outcome.reason or None,
        "code": outcome.code or None,
        "route": outcome.route or None,
        "destructive": outcome.destructive,
        "emptied": outcome.emptied,
        "loss": loss_fields(outcome.loss),
        "size_bytes": outcome.size_bytes,
        "shallow": outcome.shallow,
        "partitions": [
            {"id": _partition_id(partition), "state": outcome.partitions[partition].value}
            for partition in sorted(outcome.partitions, key=partition_order)
        ],
        "sql": {"before": outcome.sql[0], "after": outcome.sql[1]} if outcome.sql else None,
        "warnings": list(outcome.warnings),
    }


def _step(step: Step) -> Json:
    description = describe(step.action)
    return {
        "kind": step.subject.kind.value,
        "destination": str(step.subject.name),
        "action": description.name,
        "description": description.phrase(),
        "details": list(description.details),
        "reason": step.reason,
        "risk": step.risk.value,
        "loss": loss_fields(step.loss),
        "conditional": step.conditional,
        "partitions": list(description.partitions),
        "bytes_billed": step.bytes_billed,
        "bytes_moved": step.bytes_moved,
        "sql": description.sql,
        **({"fallback": [*map(_step, step.fallback)]} if step.fallback else {}),
        **({"undo": [*map(_step, step.undo)]} if step.undo else {}),
    }


def _checked(checked: ObjectProof) -> Json:
    return {
        "kind": checked.kind.value,
        "source": str(checked.source),
        "destination": str(checked.destination),
        "verdict": checked.verdict.value,
        "reasons": list(checked.reasons),
        "partitions": [_partition(found) for found in checked.partitions],
        "queries": [_query(record) for record in checked.queries],
    }


def _partition(found: PartitionProof) -> Json:
    return {
        "id": _partition_id(found.id),
        "verdict": found.verdict.value,
        "source": _fingerprint(found.source),
        "destination": _fingerprint(found.destination),
        "differing_columns": list(found.columns),
        "checked": iso_time(found.checked),
    }


def _partition_id(partition: str) -> str | None:
    return None if partition == WHOLE else partition


def _fingerprint(fingerprint: Fingerprint | None) -> Json | None:
    if fingerprint is None:
        return None
    return {
        "rows": fingerprint.rows,
        # Sums pass 2^53, where JavaScript and jq begin to round.
        "sums": [str(total) for total in fingerprint.sums],
        "average": finite(fingerprint.average),
        "deviation": finite(fingerprint.deviation),
    }


def _query(record: QueryRecord) -> Json:
    return {
        "table": str(record.table),
        "project": record.project,
        "location": record.location,
        "job_id": record.job_id,
        "sql": record.sql,
    }
