"""What a job of 4,096 ranks costs the pipeline, beside the same job with one rank."""

from collections import defaultdict

from measure import Targets, cpu_seconds

from goodstream.accounting.ledger import Ledger
from goodstream.protos.events_pb2 import EventBatch
from support.ledgers import OPTIONS, Event, batch, steps
from support.simulated.ranks import RankedJob, only
from support.simulated.simulator import EPOCH

RANKS = 4_096
# The ranks take turns to send, so many a second.
TURNS = 16
# The job is a day old, so that its ledger is full. Its ranks are simulated for the last hours.
AGE = 86_400
MEASURED_MINUTES = 27


def messages_by_minute(job):
    """A message for each summary, as if no launcher batched them, and one a minute for the rest."""
    first_rank, summaries = defaultdict(list), defaultdict(list)
    for each in job.events[1:]:
        seconds = each.time_micros / 1e6
        if each.kind == Event.RANK_TIMES:
            period = each.rank_times.period_seconds
            seconds += period - seconds % period + each.rank_times.ranks[0] / TURNS
            summaries[seconds // 60].append(batch([each]))
        else:
            first_rank[seconds // 60].append(each)
    return {minute: (batch(own), summaries[minute]) for minute, own in first_rank.items()}


def tick(stored, payloads, as_of):
    ledger = Ledger("job", OPTIONS, stored)
    for payload in payloads:
        ledger.add(EventBatch.FromString(payload))
    snapshot = ledger.tick(as_of)
    return ledger.dump(), snapshot


if __name__ == "__main__":
    job = RankedJob(RANKS, start=EPOCH + AGE, ranks_a_host=8)
    job.step = AGE // 6
    job.train(500, only(4_000, seconds=1), seconds=4.9)
    start = batch(steps(EPOCH, 0, AGE // 6, seconds=6)).SerializeToString()
    states = dict.fromkeys([1, RANKS], tick(None, [start], EPOCH + AGE)[0])
    costs, sizes, counts = defaultdict(list), [], []
    for minute, (own, summaries) in messages_by_minute(job).items():
        for ranks, batches in (1, [own]), (RANKS, [own, *summaries]):
            inputs = states[ranks], [each.SerializeToString() for each in batches], 60 * minute + 60
            costs[ranks].append(cpu_seconds(lambda given=inputs: tick(*given), repeats=3))
            states[ranks], snapshot = tick(*inputs)
        sizes.append(len(states[RANKS]))
        counts.append(1 + len(summaries))
    assert [each.rank for each in snapshot.stragglers] == [4_000]
    one, many = (sum(costs[n][-MEASURED_MINUTES:]) / MEASURED_MINUTES for n in (1, RANKS))
    print(f"a tick with one rank {one * 1000:.1f} ms; with {RANKS:,} {many * 1000:.1f} ms", end="")
    print(f", and {max(costs[RANKS]) * 1000:.0f} ms at most")
    targets = Targets()
    targets.at_most("messages a second, in the busiest minute", max(counts) / 60, 20, "")
    targets.at_most("largest state", max(sizes) / 1000, 1000, " KB")
    targets.at_most("the mean tick against one rank's", many / one, 3)
    targets.exit()
