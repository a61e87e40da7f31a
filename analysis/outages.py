"""A job's disruptions as people count them: starts that took no step belong to one outage."""

from dataclasses import dataclass

from goodstream.protos.snapshot_pb2 import Disruption, JobSnapshot


@dataclass
class Outage:
    # The disruption that began it, which says why and what was lost, and the last of its starts.
    first: Disruption
    last: Disruption
    # How many times the job was started.
    tries: int = 1

    @property
    def restarted_at(self) -> float:
        return self.last.at + self.last.seconds_down

    @property
    def seconds_down(self) -> float:
        return self.last.at - self.first.at + self.last.seconds_down

    @property
    def seconds_to_first_step(self) -> float | None:
        has_stepped = self.last.HasField("seconds_to_first_step")
        return self.last.seconds_to_first_step if has_stepped else None


def outages_of(snapshot: JobSnapshot) -> list[Outage]:
    """Oldest first. They cover all its disruptions if their tries add up to that number."""
    outages: list[Outage] = []
    for record in snapshot.recent_disruptions:
        if record.was_training or not outages or outages[-1].seconds_to_first_step is not None:
            outages.append(Outage(record, record))
        else:
            outage = outages[-1]
            outage.tries += max(record.attempt - outage.last.attempt, 1)
            outage.last = record
    return outages
