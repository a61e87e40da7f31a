"""From a job's events to its figures. Plain Python: no Beam, no clock and no I/O.

The chain, with the module that makes each link. `ledger` drives it.

1. `facts`: events are cut down to facts as they arrive. The rest happens once a tick.
2. `open_time`: the newest facts are kept in pages. `pages` takes changed ones through 3 to 6.
3. `attempts`: sorted facts are split into attempts.
4. `spans`: an attempt's starts and ends are paired into spans, and overlaps are decided.
5. `intervals`: the time between its steps is judged. A stall that is over is decided here.
6. `classify`: each of its milliseconds gets a category, as rows. The job's state, and so a stall
   that goes on, is decided here. `measures` adds the rows that count things.
7. `timeline`: rows are stored, more coarsely as they age.
8. `lineage`: the attempts say which steps survive.
9. `tally`: the rows of each window are added up, with step work judged by the lineage.
10. `figures`, `disruptions` and `snapshot`: tallies become what is published.

The words, each with one meaning:

event       What a trainer publishes (`protos/events.proto`).
fact        An event as a small tuple, timed in milliseconds.
step entry  The fact that says that a step began.
attempt     The stretch of a job from one start, rollback or resize to the next.
disruption  The beginning of any attempt but a life's first.
life        The attempts that together train one model. Figures cover the present life.
cause       A reason why time was not productive (`protos/causes.py`).
span        Time that the trainer marked with a cause, such as a save.
interval    The time from one step entry to the next.
stride      The number of steps from one step entry to the next.
pace        Milliseconds a step.
log         The facts of one attempt, sorted by kind.
stretch     Any start and end in time.
category    What a row holds: a cause, a custom event, step work or a measure.
measure     A category that lies beside the time, such as the number of saves.
row         An amount of one category, spread evenly over a stretch.
position    A step number in thousandths, so that a row can end inside a step.
lineage     For each attempt, the position below which its steps survive.
open time   The newest two hours, in which a late fact still counts. Older time is settled.
page        A part of open time, as a rule a minute of steps: its facts, and its carry.
carry       What the rules need to know of the time before a page.
cell        A stretch between two multiples of a length, such as a minute on the clock.
window      The last hour, day or the like, clipped to the life.
tally       The sums of the rows in a stretch.
figures     One window's published numbers.
snapshot    All that is published about a job at one moment.
ledger      All that is remembered about a job between ticks.
checkpoint  The model's saved state, and nothing else.
"""
