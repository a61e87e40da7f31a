"""Simulated jobs that keep pace with the real clock."""

from support.ledgers import event, events_of, on_time
from support.simulated.simulator import SimulatedJob


class LiveJob:
    """About a step a second, with a load each and a save every 100."""

    def __init__(self, start, seed=0):
        self.simulated = SimulatedJob(seed=seed, start=start, step_seconds=0.96)
        self.simulated.loads = True
        self.simulated.start(init=2.0, compile_seconds=3.0)
        self._unsent = []

    def events_until(self, seconds):
        """What a trainer would send at that time."""
        job = self.simulated
        while job.now < seconds:
            job.train(1, save_every=100)
        timed = self._unsent + on_time(events_of(job))
        job.entries.clear()
        self._unsent = [pair for pair in timed if pair[0] > seconds]
        return [*(each for at, each in timed if at <= seconds), event(seconds, "HEARTBEAT")]
