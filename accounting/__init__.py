"""From a job's events to its figures. Plain Python: no Beam, no clock and no I/O.

The chain, with the module that makes each link. `ledger` drives it.

1. `facts`: events are cut down to facts as they arrive. The rest happens once a tick.
2. `open_time`: the newest facts are kept in pages. `pages` takes changed ones through 3 to 7.
3. `attempts`: sorted facts are split into attempts, each with its `log`. `writers` judges a second
   process, `epochs` a step number that starts again, and `endings` how the attempt ended.
4. `spans`: an attempt's starts and ends are paired into spans, and overlaps are decided.
5. `marks`: where the device was, and when. `device_clock` measures it, or `run_ahead` infers it.
6. `intervals`: the time between marks is judged. A stall that is over is decided here, and
   `input_waits` infers waits for data.
7. `classify`: each of the attempt's milliseconds gets a category, as rows on a `sheet`. `present`
   decides the time after the last mark, and so the job's state and a stall that goes on. `measures`
   adds the rows that count things.
8. `timeline`: rows are stored, more coarsely as they age.
9. `lineage`: the attempts say where the life began, and which steps survive.
10. `tally`: the rows of each window are added up, with step work judged by the lineage.
11. `figures`, `disruptions` and `snapshot`: tallies become what is published. `reports` finds why
    each attempt stopped, and `failures` what each reason cost.
12. `lives` and `history`: tallies by the hour become totals, and earlier lives are summed up.

The words, each with one meaning:

event       What a trainer publishes (`protos/schemas/events.proto`).
fact        An event as a small tuple, timed in milliseconds.
step entry  The fact that says that a step began.
attempt     The stretch of a job from one start, rollback or resize to the next.
disruption  The beginning of any attempt but a life's first, unless it follows a success.
report      What one process said of why it stopped, or where it hung.
failure     An attempt's stop or stall, with the reason of the report that explains it.
setback     The time that a failure cost: from the first work that it lost to the next step.
pause       The time from a success to the start that resumed it. It is outside elapsed time.
life        The attempts that together train one model. Figures cover the present life.
cause       A reason why time was not productive (`common/causes.py`).
span        Time that the trainer marked with a cause, such as a save.
writer      The process that wrote a fact, if the fact says. An attempt's own is its owner.
mark        A time at which it is known which step the device begins.
interval    The time from one mark to the next.
burst       Step entries that a host logs in moments, as it queues the steps.
gap         Over a minute without work that no span explains.
opening     An attempt's first steps, which show how its marks are found.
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
total       The figures of one life in one hour on the clock. It is closed once it cannot change.
figures     One window's published numbers.
snapshot    All that is published about a job at one moment.
ledger      All that is remembered about a job between ticks.
checkpoint  The model's saved state, and nothing else.
"""
