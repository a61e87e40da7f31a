"""From a job's events to its figures. Plain Python: no Beam, no clock and no I/O.

Each stage has a folder. `stages.py` joins them into two halves, and `Ledger.tick` runs those:

1. `events/`: events are cut down to small tuples.
2. `attempts/`: sorted events are split into attempts, and each gets its ending.
3. `causes/`: each millisecond of an attempt becomes step work or gets a cause, as `rows.py`.
   `guesses/` infers what the device did, and a job with the device's clock skips it.
4. `runs/`: attempts are grouped into runs, and the restarts show which steps survive.
5. `failures/`: why each attempt stopped, and what that cost.
6. `speed/`: which ranks held the others up, and when steps turned slower.
7. `windows/`: the rows are added up into windows, hourly totals and the snapshot.

`allocations/` has what a scheduler says, which corrects a job's chips and endings.

`ledger.py` keeps one job's state between ticks, so that a tick need not begin at the first event.
All that it needs for this is in `cache/`, which no stage imports.
"""
