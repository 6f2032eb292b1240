"""What moving datasets would affect, and whether anyone still uses the source.

find         reads the history once, and gathers the parts below; start here
uses         what one job does to the moved datasets
gate         signs of use that name no table, and what the history cannot show
copies       the source objects that have no copy
systems      what to point at the copies
schedules    the scheduled queries, and which of them ran a job
waves        which datasets move together, and in what order
blockers     what a sync will not carry
size         bytes, daily change, cost and the quietest hour
"""

from bqsync.insights.impact.find import Impact, MissingRef, expand_pair, find_impact

__all__ = ["Impact", "MissingRef", "expand_pair", "find_impact"]
