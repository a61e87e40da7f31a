"""Jobs of every kind, sane or not. From a seed, each function gives events and a later time."""

import random

from support.ledgers import Event, checkpoint, event, events_of, settings
from support.simulated.host_and_device import eventful_host_and_device
from support.simulated.ranks import RankedJob, only
from support.simulated.simulator import EPOCH, eventful_job

HOUR = 3600


def chaos(seed):
    """Events that no sane trainer would write: any kind at any time, many in one millisecond."""
    chance = random.Random(seed)
    events, now, step = [event(EPOCH, "JOB_START")], EPOCH, 0
    pairs = ["CUSTOM", "TPU_INIT", "TRAINING_PREP", "DATA_LOADING", "DATA_LOADING"]
    while now < EPOCH + 4 * HOUR:
        now += chance.choices([0, 0.001, 3, 11, 90, 900], [20, 5, 50, 20, 1, 0.1])[0]
        what = chance.choices(["step", "pair", "save", "rare"], [70, 20, 3, 0.7])[0]
        if what == "step":
            step = max(step + chance.choices([1, 0, 5, -40], [97, 1, 1, 0.2])[0], 0)
            events.append(event(now, "STEP_START", step=step))
        elif what == "pair":
            kind = f"{chance.choice(pairs)}_{chance.choice(['START', 'END', 'END'])}"
            events.append(event(now, kind, name=chance.choice("ab")))
        elif what == "save":
            events.append(
                checkpoint(chance.choice(["SAVE", "RESTORE"]), now, chance.uniform(0, 90))
            )
        else:
            kind = chance.choice(
                ["JOB_START", "JOB_START", "JOB_END", "PREEMPTION", "DROPPED", "SLICE_COUNTS"]
                + [f"ELASTIC_{a}_{b}" for a in ("WAIT", "REINIT") for b in ("START", "END")]
            )
            slices = {"active": chance.randint(0, 4), "available": 4, "total": 4}
            outcome = chance.choice([Event.OUTCOME_UNKNOWN, Event.FAILED, Event.SUCCEEDED])
            events.append(event(now, kind, count=3, slices=slices, outcome=outcome))
    return events, now + chance.choice([0, 100, 5000])


def measured_chaos(seed):
    """Bursts, results, compilations, epochs and several writers, in no sane order."""
    chance = random.Random(seed)
    writers = chance.choice([[0], [1], [1, 2, 3], [0, 1, 2]])
    writer, results = writers[0], chance.choice([0, 0.3, 1])
    events, now, step = [event(EPOCH, "JOB_START", start_id=writer)], EPOCH, 0

    def log(kind, later=0, **fields):
        by = writer if chance.random() < 0.97 else chance.choice(writers)
        events.append(event(now + later, kind, start_id=by, **fields))

    while now < EPOCH + 3.5 * HOUR:
        pace = chance.choice([0, 0.002, 0.002, 0.002, 0.2, 3, 3])
        load, lag = chance.choice([0, 0, 0.0004, 0.1, 5]), chance.choice([0, 0.001, 2, 40])
        for _ in range(chance.choice([1, 3, 9, 9, 30, 70])):
            log("STEP_START", step=step)
            if load:
                log("DATA_LOADING_START", 0.001)
                log("DATA_LOADING_END", load)
            if chance.random() < results:
                log("STEP_DONE", lag + load, step=step)
                if load and chance.random() < 0.5:
                    log("STEP_DISPATCHED", load, step=step)
            step, now = step + 1, now + pace + load
        now += chance.choices([0, 1, 30, 100, 700], [20, 20, 50, 10, 1])[0]
        what = chance.choices(["", "epoch", "back", "span", "run"], [70, 4, 1, 20, 5])[0]
        if what in ("epoch", "back"):
            step = 0 if what == "epoch" else max(step - 20, 0)
        elif what == "span":
            micros, name = chance.randrange(50 * 10**6), chance.choice(["", "f"])
            kind = chance.choice(
                ["COMPILATION", "DATA_WAIT", "CHECKPOINT_SAVE", "CHECKPOINT_RESTORE"]
            )
            log(kind, duration_micros=micros, checkpoint={"blocking_micros": micros}, name=name)
            log(chance.choice(["CUSTOM_START", "CUSTOM_END", "CUSTOM_END", "TRAINING_PREP_END"]))
        elif what == "run":
            outcome = chance.choice(Event.Outcome.values())
            if chance.random() < 0.6:
                log("JOB_END", chance.choice([0, 10]), outcome=outcome, target_steps=500)
            if chance.random() < 0.3:
                log("FAILURE", chance.choice([-200, 0, 5]), failure={"reason": "cancelled"})
            if chance.random() < 0.2:
                events.append(event(now + chance.choice([0, 15]), "CLOSE"))
            writer = chance.choice(writers)
            for _ in range(chance.choice([1, 1, 3])):
                log("JOB_START", chance.choice([0, 0.1, 20]), process={"host": f"h{writer}"})
    return events, now + chance.choice([100, 5000])


def chaos_with_ranks(seed):
    """With ranks' summaries, losses and sizes of steps, which fit none of its attempts."""
    (events, as_of), chance = chaos(seed), random.Random(seed)
    ranked = RankedJob(chance.choice([2, 9]), seed=seed)
    while ranked.now < as_of - HOUR:
        ranked.train(chance.choice([3, 40]), only(chance.randrange(3), seconds=5), seconds=10)
    events += [each for each in ranked.events if each.kind == Event.RANK_TIMES]
    for _ in range(6):
        events.append(event(chance.uniform(EPOCH, as_of), "LOSS_DIVERGED"))
        events.append(event(chance.uniform(EPOCH, as_of), "LOSS_RECOVERED"))
    for seconds in EPOCH, chance.uniform(EPOCH, as_of):
        events.append(settings(seconds, tokens_per_step=chance.randrange(1, 10**6)))
    return events, as_of


def host_ahead(seed):
    job = eventful_host_and_device(seed, measured=False)
    return job.events, job.now + 1


def device_clock(seed):
    job = eventful_host_and_device(seed, measured=True)
    return job.events, job.now + 1


def simulated(seed):
    job = eventful_job(seed)
    return events_of(job), job.now


KINDS_OF_JOB = [simulated, chaos, host_ahead, device_clock, measured_chaos]
