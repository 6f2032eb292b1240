"""The promises, checked on what the datasets held before and after each run.

The judge knows who wrote each row because it sees every edit. It imports nothing from bqsync.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from tests.scenarios.histories.contents import as_row, parts, show
from tests.scenarios.histories.runs import FILTERS, MASKED_NOTE, RULED


class BrokenPromiseError(AssertionError):
    pass


def require(holds, promise, detail):
    if not holds:
        raise BrokenPromiseError(f"{promise}: {detail}")


class Judge:
    """Keys are (source, destination, name), for an object at the destination.

    `may_destroy` holds the parts that the pair wrote or found equal, or that the opposite pair
    copied. `untouched` holds the objects that are certainly the pair's own, and so must not be
    held. Between the two, a run may either hold an object or sync it.
    """

    def __init__(self):
        self.may_destroy = defaultdict(set)
        self.untouched = set()
        self.pairs_that_wrote = set()
        # By dataset, what stopped runs meant to write. A later run may finish their work.
        self.unfinished = defaultdict(list)

    def edited(self, dataset, name, before, after):
        """Note that a person wrote to an object."""
        for key in self.may_destroy:
            if key[1:] == (dataset, name):
                self.may_destroy[key] &= parts(before) & parts(after)
        self._disown(dataset, name)

    def ran(self, run, ending, before, after):
        """Judge a run. `before` and `after` hold every dataset's contents."""
        old, new = before[run.destination], after[run.destination]
        wanted = _wanted(run, before[run.source], old)
        _check_confined(run.destination, ending, before, after)
        for name in sorted({*old, *new}):
            self._check_destroyed(run, name, old.get(name), new.get(name))
            self._check_old_or_new(run, ending, name, old.get(name), new.get(name), wanted)
            _check_shrink(run, name, old.get(name), new.get(name))
        if ending.ok and not ending.overtaken:
            self._check_equal(run, new, wanted)
        if not ending.killed and not ending.overtaken:
            for fault in ending.faults:
                is_fair = self._is_fair(run, fault, old, wanted)
                require(is_fair, "an ordinary night is never held", fault)
        self._record(run, ending, before[run.source], old, new, wanted)

    def repeated(self, first, second, before, after, *, first_options):
        """Judge a run that was repeated at once, given the destination around the second."""
        if first.ok:
            require(second.ok, "a clean run stays clean", second)
            # A script leaves its exported files for the next run to remove.
            is_idle = before == after and (first_options.how == "script" or not second.written)
            # A saved instant is a past one, at which nothing may be dropped.
            is_idle |= first_options.as_of_now and first_options.how != "sync"
            require(is_idle, "after a clean run the next writes nothing", show(second.written))
            return
        through = {f.name for f in first.faults} - {f.name for f in second.faults}
        require(not through and not second.ok, "a retry is refused again", show(through))
        for name, content in before.items():
            lost = content.parts - parts(after.get(name))
            require(not lost, "a retry destroys nothing", f"{name} lost {show(lost)}")

    def restored(self, run, ending, before, after, *, original, untouched):
        """Judge the restore of `run`, before which its destination was `original`."""
        source, destination = run.source, run.destination
        _check_confined(destination, ending, before, after)
        require(ending.ok, "a restore succeeds", ending)
        for name, content in (before[destination] | original).items():
            found = after[destination].get(name)
            require(found == content, "a restore puts back", _difference(name, found, content))
            if found != before[destination].get(name):
                self.may_destroy[source, destination, name] |= found.parts
                self._disown(destination, name)
                self.untouched.discard((destination, source, name))
                self.untouched |= untouched & {(source, destination, name)}

    def _check_destroyed(self, run, name, old, new):
        lost = parts(old) - parts(new) - self.may_destroy[run.source, run.destination, name]
        is_allowed = run.options.allow_overwrite or not lost
        # An empty table has nothing to lose by being replaced.
        is_allowed |= bool(old and new and old.kind == "table" and not old.rows)
        require(is_allowed, "only what the pair wrote is destroyed", f"{name} lost {show(lost)}")

    def _check_old_or_new(self, run, ending, name, old, new, wanted):
        promise = "each partition holds its old or its new rows"
        plans = [wanted, *self.unfinished[run.destination]]
        if new is None:
            # A killed swap leaves the rows in a staging table.
            require(ending.killed or name not in wanted, promise, f"{name} has gone")
            return
        choices = [old, *(plan.get(name) for plan in plans)]
        if new.kind != "table":
            require(new in choices, promise, f"{name} is {new.sql}")
            return
        by_day = new.is_by_day and (old is None or old.is_by_day)
        found, *allowed = (_partitions(each, by_day) for each in (new, *choices))
        for day in {*found, *allowed[0]}:
            options = [each.get(day, Counter()) for each in allowed]
            rows = found.get(day, Counter())
            detail = f"{name} {day} holds {show(rows)}, not {' or '.join(map(show, options))}"
            require(rows in options, promise, detail)

    def _check_equal(self, run, new, wanted):
        promise, options = "exit 0 is true", run.options
        for name, content in wanted.items():
            if name != options.exclude:
                require(
                    new.get(name) == content, promise, _difference(name, new.get(name), content)
                )
        # A saved instant is a past one, and a source in mid-swap lacks a table only for now.
        if (options.as_of_now and options.how != "sync") or self.unfinished[run.source]:
            return
        for name in new.keys() - wanted.keys() - {options.exclude}:
            is_ours = (run.source, run.destination, name) in self.untouched
            require(not (is_ours or options.allow_overwrite), promise, f"{name} was not dropped")

    def _is_fair(self, run, fault, old, wanted):
        name, options = fault.name, run.options
        if not name:
            is_opposed = (run.destination, run.source) in self.pairs_that_wrote
            return fault.code == "reversed" and is_opposed and not options.force
        if fault.code in ("mass-delete", "shrink"):
            # The run may first have finished a killed run's swap.
            begun = (plan.get(name) for plan in self.unfinished[run.destination])
            found = old.get(name) or next(filter(None, begun), None)
            is_large = bool(found) and found.rows.total() >= 100
            loses = parts(found) - parts(wanted.get(name))
            return bool(loses) and not options.force and (is_large or fault.code != "shrink")
        if fault.code == "would-lose-rows":
            return options.window is not None and not options.prune
        is_ours = name not in old or (run.source, run.destination, name) in self.untouched
        return fault.code in ("not-ours", "edited") and not (is_ours or options.allow_overwrite)

    def _record(self, run, ending, source, old, new, wanted):
        pair, opposite = (run.source, run.destination), (run.destination, run.source)
        options, faulty = run.options, {fault.name for fault in ending.faults}
        is_complete = not (ending.killed or ending.overtaken or "" in faulty)
        if ending.written:
            self.pairs_that_wrote.add(pair)
        for name, content in new.items():
            written = content.parts - parts(old.get(name))
            if name != options.exclude and "" not in faulty:
                written |= content.parts & parts(wanted.get(name))
                self.may_destroy[*opposite, name] |= content.parts & parts(source.get(name))
            self.may_destroy[*pair, name] |= written
            is_ours = name not in old or (*pair, name) in self.untouched
            # A table has one record, so another pair that finds it equal takes it over.
            if content != old.get(name) or (ending.written and name in source and "" not in faulty):
                self._disown(run.destination, name)
                # That record also vouched for a failback to the other pair's source.
                self.untouched = {
                    (a, b, n)
                    for a, b, n in self.untouched
                    if (a, n) != (run.destination, name)
                    or (b, a) not in self.pairs_that_wrote - {pair}
                }
            is_synced = is_complete and name in source and name not in {options.exclude, *faulty}
            is_whole = is_synced and (options.window is None or not content.is_by_day)
            if is_ours or (is_whole and options.how != "script"):
                self.untouched.add((*pair, name))
            if is_whole and options.how != "script" and not (options.has_rule and name in RULED):
                self.untouched.add((*opposite, name))
            elif name in source and ending.written:
                self.untouched.discard((*opposite, name))
        if ending.killed or ending.overtaken:
            self.unfinished[run.destination].append(wanted)
        elif ending.ok and options.how == "sync":
            self.unfinished[run.destination].clear()

    def _disown(self, dataset, name):
        self.untouched = {key for key in self.untouched if key[1:] != (dataset, name)}


def _wanted(run, source, old):
    """Return what a complete run leaves at the destination, but for other people's objects."""
    options, wanted = run.options, {}
    for name, content in source.items():
        rows = [dict(row) for row in content.rows.elements()]
        if name in RULED and options.where:
            rows = list(filter(FILTERS[options.where], rows))
        if name in RULED and options.mask:
            rows = [row | {"note": MASKED_NOTE} for row in rows]
        if content.is_by_day:
            rows = [row for row in rows if run.covers(row["day"])]
            if name in old and old[name].is_by_day and not options.prunes:
                kept = map(dict, old[name].rows.elements())
                rows += [row for row in kept if not run.covers(row["day"])]
        wanted[name] = replace(content, rows=Counter(map(as_row, rows)))
    wanted.pop(options.exclude, None)
    return wanted | {name: old[name] for name in old if name == options.exclude}


def _check_confined(destination, ending, before, after):
    promise = "only the destination is written to"
    for dataset in before.keys() - {destination}:
        calls = {name for name in ending.written if f"{name}.".startswith(f"{dataset}.")}
        require(not calls, promise, show(calls))
        require(before[dataset] == after[dataset], promise, f"{dataset} has changed")


def _check_shrink(run, name, old, new):
    options = run.options
    if old and new and new.kind == "table" and not (options.force or options.prunes):
        had, has = old.rows.total(), new.rows.total()
        is_accident = had >= 100 and has * 10 < had
        require(not is_accident, "no accident travels", f"{name} fell from {had} rows to {has}")


def _partitions(content, by_day):
    found = defaultdict(Counter)
    for row in content.rows.elements() if content else ():
        found[dict(row)["day"] if by_day else ""][row] += 1
    return found


def _difference(name, found, wanted):
    if found is None:
        return f"{name} is missing"
    if found.parts == wanted.parts:
        return f"{name} has repeated rows or another partitioning"
    missing, surplus = wanted.parts - found.parts, found.parts - wanted.parts
    return f"{name} lacks {show(missing)}, and should not have {show(surplus)}"
