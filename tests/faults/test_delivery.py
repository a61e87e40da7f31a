import random
import time

from support.outcomes import TICK_SECONDS, payloads, recent_job
from support.services.deployment import deployment
from support.services.local_mode import eventually


def test_repeats_delays_and_disorder_change_no_figure(tmp_path):
    chance = random.Random(0)
    shuffled, backwards, late = (recent_job(name, seed) for seed, name in enumerate("abc"))
    # Cut in two ways, as a sender's repeat need not be the same message.
    mixed = [*payloads(shuffled, 30), *payloads(shuffled, 70), *payloads(shuffled, 30)[::3]]
    chance.shuffle(mixed)
    start, *middle, end = payloads(late)
    with deployment(tmp_path) as running:
        running.publish(*middle[::2], end)
        for turn in range(5):
            running.publish(*mixed[turn::5], *payloads(backwards)[::-1][5 * turn : 5 * turn + 5])
            time.sleep(TICK_SECONDS)
        # This job has finished, and left the pipeline's state, before half of it arrives.
        eventually(lambda: running.sinks.snapshot(late.name).get("state") == "finished")
        running.publish(*middle[1::2], start, *payloads(backwards)[:-25])
        running.sinks.expect(shuffled, backwards, late)

        seen = running.sinks.snapshot(shuffled.name)["as_of"]
        running.publish(*mixed[:20])
        eventually(lambda: running.sinks.snapshot(shuffled.name)["as_of"] > seen)
        running.sinks.expect(shuffled)


def test_a_minute_without_pubsub_delays_the_figures_and_leaves_no_gap(tmp_path):
    job, silent = recent_job("a"), recent_job("silent", finished=False)
    with deployment(tmp_path) as running:
        running.publish(*payloads(silent, 10_000), *payloads(job)[:9])
        eventually(lambda: running.sinks.goodput_points(silent.name))
        running.networks["pubsub"].mode = "down"
        running.publish(*payloads(job)[9:])
        time.sleep(60)
        assert running.sinks.snapshot(job.name).get("state") != "finished"
        running.networks["pubsub"].mode = "up"
        running.sinks.expect_every_point(silent, until=time.time())
        running.sinks.expect(job)
