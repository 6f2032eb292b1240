"""The planner as a pure function: values in, steps out."""

from bqsync import State
from bqsync.model import actions
from bqsync.model.fingerprints import QueryResult
from tests.support.values import DESTINATION, FIELDS, SOURCE, plan_of, table, view

DAYS = {"20240101": 5, "20240102": 5, "20240103": 5}


def steps_of(plan, kind):
    return [step for step in plan.steps if isinstance(step.action, kind)]


def states(plan):
    return {o.subject.name.name: o.state for o in plan.outcomes if hasattr(o.subject.name, "name")}


def hashed(plan, differing=()):
    """Results for a plan's fingerprint queries, in which these partitions differ."""
    return {
        step.id: QueryResult(
            tuple(
                {"partition_id": day, "row_count": rows, "hash_sum": side * (day in differing)}
                for day, rows in DAYS.items()
            )
        )
        for side, step in enumerate(steps_of(plan, actions.TakeFingerprints))
    }


def test_a_view_waits_for_the_table_that_it_reads_and_names_the_copy():
    plan = plan_of(table(SOURCE, rows=DAYS), view(SOURCE, "a_view", "SELECT id FROM `old-p.a.t`"))

    (create,) = (s for s in steps_of(plan, actions.CreateTable) if s.subject.name.name == "a_view")
    assert states(plan) == {"t": State.CREATED, "a_view": State.CREATED}
    assert create.action.resource["view"]["query"] == "SELECT id FROM `new-p.b.t`"
    assert create.needs == (steps_of(plan, actions.Copy)[-1].id,)


def test_fingerprints_decide_what_counts_cannot():
    tables = table(SOURCE, rows=DAYS), table(DESTINATION, rows=DAYS)
    first = plan_of(*tables)

    assert states(first) == {"t": State.UNDECIDED}
    assert all(step.conditional for step in steps_of(first, actions.Copy))
    assert states(plan_of(*tables, results=hashed(first))) == {"t": State.UNCHANGED}
    held = plan_of(*tables, results=hashed(first, differing=["20240102"]))
    assert (states(held), steps_of(held, actions.Copy)) == ({"t": State.REFUSED}, [])
    results = hashed(plan_of(*tables, allow_overwrite=True), differing=["20240102"])
    changed = plan_of(*tables, results=results, allow_overwrite=True)
    assert {s.action.destination.partition for s in steps_of(changed, actions.Copy)} == {"20240102"}


def test_a_deletion_waits_for_every_copy():
    plan = plan_of(
        table(SOURCE, rows=DAYS),
        *(table(dataset, "kept") for dataset in (SOURCE, DESTINATION)),
        written=[table(DESTINATION, "retired")],
    )

    (drop,) = steps_of(plan, actions.Drop)
    (checkpoint,) = (step for step in steps_of(plan, actions.Checkpoint) if step.id in drop.needs)
    assert {step.id for step in steps_of(plan, actions.Copy)} <= {*checkpoint.needs}


def test_an_empty_source_does_not_empty_the_destination():
    plan = plan_of(written=[table(DESTINATION, rows=DAYS)])

    assert (states(plan), plan.steps) == ({"t": State.REFUSED}, ())


def test_a_rebuild_drops_the_old_table_only_for_a_ready_one_and_can_fall_back_on_a_copy():
    source = table(SOURCE, rows=DAYS, fields=FIELDS[:1])
    plan = plan_of(source, written=[table(DESTINATION, rows=DAYS)], allow_mass_delete=True)

    (ready,), (drop,) = steps_of(plan, actions.MarkReady), steps_of(plan, actions.Drop)
    (rename,) = steps_of(plan, actions.Rename)
    assert (drop.needs, rename.needs) == ((ready.id,), (drop.id,))
    assert drop.action.successor == ready.action.staging
    assert isinstance(rename.fallback[0].action, actions.CopyIntoPlace)
