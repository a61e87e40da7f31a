"""The fleet page and a scrape, for 500 jobs in a folder.

Each job has its full hundred disruption records, and nearly every cause of badput. The jobs that
are added to make it 2,000 have five records.
"""

import gzip
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import Request, urlopen

from measure import Targets, cpu_seconds
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from goodstream.dashboard.prometheus import Exporter
from support.bucket import dashboard, store_job
from support.simulated.simulator import eventful_job

JOBS = 500
CROWDED_JOBS, READERS = 2_000, 20


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def slowest_of_five(request):
    return max(seconds(lambda: urlopen(request).read()) for _ in range(5))


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        snapshot = store_job(folder, eventful_job(0, attempts=110), chips=64)
        few = snapshot["recent_disruptions"][-5:]
        paths = [Path(folder, "jobs", f"job-{number}.json") for number in range(1, JOBS)]
        for path in paths:
            path.write_text(json.dumps(snapshot | {"job": path.stem}))
        parsing = seconds(lambda: [json.loads(path.read_bytes()) for path in paths])
        with dashboard(folder) as address:
            page = slowest_of_five(address)
        with dashboard(folder) as address:
            request = Request(address + "metrics", headers={"Accept-Encoding": "gzip"})
            scraping = slowest_of_five(request)
            sent = urlopen(request).read()
        scrape_cpu = cpu_seconds(lambda: Exporter(folder).scrape(time.time()), repeats=5)
        for number in range(JOBS, CROWDED_JOBS):
            Path(folder, "jobs", f"job-{number}.json").write_text(
                json.dumps(snapshot | {"job": f"job-{number}", "recent_disruptions": few})
            )
        with dashboard(folder) as address, ThreadPoolExecutor(READERS) as pool:
            large = max(slowest_of_five(address + query) for query in ("", "?find=job-19"))
            crowded = max(pool.map(seconds, [lambda: urlopen(address).read()] * READERS))

    targets.at_most(f"the slowest of {READERS} readers of {CROWDED_JOBS} jobs", crowded, 2, " s")
    targets.at_most(f"the slowest of ten pages of {CROWDED_JOBS} jobs", large, 1, " s")
    print(f"the page: {page / parsing:.1f}x the time that json takes to parse the snapshots")
    targets.at_most("the slowest of five fleet pages, the first included", page, 1, " s")

    text = gzip.decompress(sent).decode()
    families = list(text_string_to_metric_families(text))
    registry = CollectorRegistry()
    registry.collect = lambda: families
    encoding_cpu = cpu_seconds(lambda: generate_latest(registry), repeats=5)
    series = sum(len(family.samples) for family in families)
    print(f"a scrape: {series} series, {len(text) / 1e6:.1f} MB, {len(sent) / 1e6:.1f} MB gzipped")
    print(f"a scrape: {scraping / parsing:.1f}x the time that json takes to parse the snapshots")
    print(
        f"a scrape: {scrape_cpu:.2f} s of CPU, {scrape_cpu / encoding_cpu:.2f}x"
        " what prometheus_client takes just to write its samples one by one"
    )
    targets.at_most("the slowest of five scrapes, the first included", scraping, 1, " s")
    targets.exit()
