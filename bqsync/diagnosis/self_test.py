"""Run the self-test: say what it will create, try each assumption, and remove what it made."""

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count

from bqsync.diagnosis.assumptions import ASSUMPTIONS
from bqsync.diagnosis.assumptions.registry import Assumption, NotGivenError, NotHeldError
from bqsync.diagnosis.assumptions.scratch import EXPIRY_HOURS, PREFIX, SCHEDULE, Scratch, Workspace
from bqsync.errors import BqsyncError, Failure, PreflightError, ServiceError, UsageError
from bqsync.gcp import failures
from bqsync.model.commands import bq_name
from bqsync.model.diagnosis import Result, SelfTest, SelfTestPreview, Trial
from bqsync.model.names import DatasetName
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Cost, Prices
from bqsync.model.scratch import LEDGER, RunId
from bqsync.model.words import suggestion
from bqsync.session.budget import Budget
from bqsync.session.scheduler import StoppedError

_log = logging.getLogger(__name__)

_CHECKS_AT_ONCE = 8
_DATASETS_PER_CHECK = 2
# The few checks that sync bill more than this, and the rest much less.
_QUERIES_PER_CHECK = 10
_SCRATCH_DATASET = re.compile(rf"{PREFIX}([0-9]{{10}}r[0-9a-f]{{8}})_[0-9]+_[a-z]+")
_NOT_ABOUT_THE_CLAIM = (Failure.DENIED, Failure.QUOTA, Failure.TRANSIENT)
_POLICY_REASONS = ("", "billingNotEnabled", "blocked", "policyViolation")


def chosen_assumptions(ids: Sequence[str]) -> list[Assumption]:
    """Return the assumptions with these ids, or all of them. Raises UsageError."""
    ids = [ids] if isinstance(ids, str) else ids
    if unknown := [
        f"--assumption: none has the id {id!r}{suggestion(id, ASSUMPTIONS)}"
        for id in ids
        if id not in ASSUMPTIONS
    ]:
        raise UsageError(*unknown)
    return [each for each in ASSUMPTIONS.values() if not ids or each.id in ids]


def preview_self_test(workspace: Workspace, assumptions: Sequence[Assumption]) -> SelfTestPreview:
    spec, checks = workspace.spec, sum(each.check is not None for each in assumptions)
    billed = checks * _QUERIES_PER_CHECK * MINIMUM_BILLED_BYTES
    return SelfTestPreview(
        checks=checks,
        datasets=checks * _DATASETS_PER_CHECK,
        name_pattern=DatasetName(spec.project, f"{PREFIX}{workspace.run}_*"),
        locations=tuple(filter(None, (spec.location, spec.second_location))),
        folders=tuple(map(workspace.folder, workspace.settings.buckets)),
        expiry_hours=EXPIRY_HOURS,
        estimate=_cost(workspace, jobs=0, billed=billed),
    )


def run_self_test(
    workspace: Workspace, assumptions: Sequence[Assumption], on_trial: Callable[[Trial], None]
) -> SelfTest:
    """Raises PreflightError if no dataset can be created, or an option cannot be used."""
    connection, cap = workspace.connection, workspace.spec.max_bytes_billed
    connection.guard.allow(workspace.datasets, lambda _: None)
    budgets: list[Budget] = []
    trials = []

    def attempt(number: int, assumption: Assumption) -> Trial:
        left = None if cap is None else max(cap - sum(budget.billed for budget in budgets), 0)
        scratch = Scratch(workspace, number, left)
        budgets.append(scratch.session.budget)
        return _try(assumption, scratch)

    # Under a cap, each check may bill what those before it have left.
    pool = ThreadPoolExecutor(_CHECKS_AT_ONCE if cap is None else 1, thread_name_prefix="bqsync")
    try:
        _check_options(Scratch(workspace, 0, cap))
        for trial in pool.map(attempt, count(1), assumptions):
            trials.append(trial)
            on_trial(trial)
    except BaseException:
        connection.stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        left = tuple(_remove_all(workspace))
    spent = [budget.cost(Prices(0, 0)) for budget in budgets]
    return SelfTest(
        trials=tuple(trials),
        cost=_cost(workspace, sum(c.jobs for c in spent), sum(c.bytes_billed for c in spent)),
        interrupted=connection.stop.is_set(),
        left=left,
    )


def _check_options(scratch: Scratch) -> None:
    """Raise PreflightError for a project or an option that would fail sound assumptions."""
    columns = [{"name": "id", "type": "INT64"}]
    empty = scratch.table("empty", columns)
    uses: dict[str, Callable[[], object]] = {
        "--test-key": lambda: scratch.table(
            "keyed", columns, encryptionConfiguration={"kmsKeyName": scratch.key}
        ),
        "--test-tag": lambda: scratch.table(
            "tagged", [columns[0] | {"policyTags": {"names": [scratch.tag]}}]
        ),
        "--connection": lambda: scratch.remote_function("remote"),
        "--src-bucket": lambda: scratch.extract(empty),
    }
    problems = []
    for flag, use in uses.items():
        try:
            use()
        except (NotGivenError, StoppedError):
            continue
        except ServiceError as error:
            problems.append(f"{flag} cannot be used in {scratch.location}: {error}")
    if problems:
        raise PreflightError(*problems)


def _try(assumption: Assumption, scratch: Scratch) -> Trial:
    trial = partial(Trial, id=assumption.id, claim=assumption.claim, if_wrong=assumption.if_wrong)
    stop, untried = scratch.connection.stop, partial(trial, result=Result.NOT_TRIED)
    if not assumption.check:
        return untried(reason=f"it needs {assumption.needs}")
    try:
        if not stop.is_set():
            assumption.check(scratch)
            return trial(result=Result.HELD)
    except NotGivenError as error:
        return untried(reason=str(error))
    except Exception as error:
        if not stop.is_set():
            result, reason = _judged(error)
            detail = error.detail if isinstance(error, NotHeldError) else str(error)
            prevented = result is Result.NOT_TRIED
            return trial(result=result, reason=reason, detail=detail, prevented=prevented)
    return untried(reason="the self-test was interrupted")


def _judged(error: Exception) -> tuple[Result, str]:
    """Say whether an error counts against the assumption, in words that hold no name."""
    if isinstance(error, NotHeldError):
        return Result.FAILED, str(error)
    if not isinstance(error, BqsyncError):
        # A reply of an unforeseen shape must not cost the results of the other checks.
        _log.debug("A check raised an unexpected error", exc_info=error)
        return Result.FAILED, f"a reply was not as expected ({type(error).__name__})"
    if not isinstance(error, ServiceError):
        return Result.NOT_TRIED, "an error prevented it"
    word = error.reason if error.reason.isalpha() else error.failure.value
    if (
        error.failure in _NOT_ABOUT_THE_CLAIM
        or (error.failure is Failure.PERMANENT and error.reason in _POLICY_REASONS)
        or failures.is_key_demand(error)
        or failures.is_key_denial(error)
    ):
        return Result.NOT_TRIED, f"an error prevented it ({word})"
    return Result.FAILED, f"BigQuery refused a call or job ({word})"


def _remove_all(workspace: Workspace) -> Iterator[str]:
    """Remove the datasets, scheduled queries and files. Yield what has to be removed by hand."""
    connection = workspace.connection
    if workspace.datasets and not connection.stop.is_set():
        workspace.datasets.update(_abandoned(workspace))
    with ThreadPoolExecutor(_CHECKS_AT_ONCE, thread_name_prefix="bqsync") as pool:
        yield from filter(None, pool.map(partial(_remove, workspace), sorted(workspace.datasets)))
    for folder in map(workspace.folder, workspace.settings.buckets):
        try:
            for batch in chain.from_iterable(connection.storage.batches_to_delete(folder)):
                connection.storage.delete(folder.bucket, batch)
        except ServiceError as error:
            if error.failure is not Failure.NOT_FOUND:
                command = f"gcloud storage rm --recursive {shlex.quote(str(folder))}"
                yield f"{folder} was not cleared ({error}); run `{command}`"


def _remove(workspace: Workspace, name: DatasetName) -> str | None:
    connection = workspace.connection
    command = f"bq rm -r -f -d {bq_name(name)}"
    try:
        if name.dataset.endswith(f"_{SCHEDULE}") and (found := connection.catalog.dataset(name)):
            for config in workspace.schedules(name, found["location"]):
                connection.transfers.delete(name, config["name"])
    except ServiceError as error:
        # The dataset stays, so that a later self-test finds the query by it.
        return (
            f"the scheduled query {name.dataset} was not removed ({error}); delete it in the "
            f"console, and run `{command}`"
        )
    try:
        connection.catalog.delete_dataset(name)
    except ServiceError as error:
        return f"{name} was not removed ({error}); run `{command}`"
    return None


def _abandoned(workspace: Workspace) -> list[DatasetName]:
    """Return the datasets of killed self-tests whose tables have all expired. No dataset does."""
    catalog = workspace.connection.catalog
    expired = workspace.connection.server_clock.now() - EXPIRY_HOURS * 3600
    try:
        listed = catalog.datasets(workspace.spec.project)
        return [
            name
            for name in (DatasetName.of(entry["datasetReference"]) for entry in listed)
            if (match := _SCRATCH_DATASET.fullmatch(name.dataset))
            and RunId(match[1]).started < expired
            # A ledger never expires.
            and all(t["tableReference"]["tableId"] == LEDGER for t in catalog.tables(name))
        ]
    except ServiceError:
        return []


def _cost(workspace: Workspace, jobs: int, billed: int) -> Cost:
    dollars = Prices(workspace.spec.price_per_tib, 0).dollars(billed=billed)
    return Cost(jobs=jobs, bytes_billed=billed, dollars=dollars)
