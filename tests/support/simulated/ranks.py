"""A synchronous job of many ranks, whose summaries are made by the trainer's own code."""

import random

from goodstream.trainers.ranks.summaries import RankSummaries
from support.ledgers import event
from support.simulated.simulator import EPOCH


class RankedJob:
    """A step takes as long as its slowest rank, and a tenth of a second more to communicate."""

    def __init__(self, ranks, start=EPOCH, ranks_a_host=2, seed=0):
        self.ranks, self.now, self.step = ranks, start, 0
        self.random = random.Random(seed)
        self._hosts = [f"host-{rank // ranks_a_host}" for rank in range(ranks)]
        self.events = [event(start, "JOB_START")]
        self._summaries = [RankSummaries(self.events.append, lambda: ranks) for _ in range(ranks)]
        # By the job's own clock: what the mean rank has waited for the slowest.
        self.waited = 0

    def train(self, count, compute=lambda rank: 0, data=lambda rank: 0, seconds=0.9):
        """`compute` and `data` give what a rank takes beyond the usual in a step."""
        for _ in range(count):
            self.events.append(event(self.now, "STEP_START", step=self.step))
            micros, times = round(self.now * 1e6), []
            for rank, summaries in enumerate(self._summaries):
                waited = data(rank)
                own = seconds * self.random.uniform(0.99, 1.01) + compute(rank) + waited
                own_micros, data_micros = round(own * 1e6), round(waited * 1e6)
                summaries.add(micros, self.step, rank, self._hosts[rank], own_micros, data_micros)
                summaries.send_ended()
                times.append(own)
            self.waited += max(times) - sum(times) / len(times)
            self.now, self.step = self.now + max(times) + 0.1, self.step + 1
        return self

    def restart(self, down_seconds, step):
        self.send_all()
        self.events.append(event(self.now, "JOB_END", outcome="FAILED"))
        self.now, self.step = self.now + down_seconds, step
        self.events.append(event(self.now, "JOB_START"))
        return self

    def finish(self):
        self.send_all()
        self.events.append(event(self.now, "JOB_END", outcome="SUCCEEDED"))
        return self

    def send_all(self):
        for summaries in self._summaries:
            summaries.send_all()


def only(*late, seconds=0.5):
    return lambda rank: seconds * (rank in late)
