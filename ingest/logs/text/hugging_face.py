"""The output of Hugging Face's `Trainer`, which LLaMA-Factory, TRL and Axolotl run too.

No line has both a step and a time, so a table of rules cannot read it. The progress bar has steps
and the time since it was opened. LLaMA-Factory's `running_log.txt` has no bar, but has the time and
the epoch of each loss.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from goodstream.common.causes import EVAL, Cause
from goodstream.ingest.logs.lines import NumberedText
from goodstream.ingest.logs.text.formats import NOT_FINITE, Kind, Rule, TextFormat
from goodstream.ingest.logs.text.search import line_start, stamp_before
from goodstream.ingest.logs.text.stops import TextAttempt
from goodstream.ingest.logs.times import STAMP, Calendar, Stamp
from goodstream.protos.limits import MAX_SPAN_SECONDS, MAX_STEP

_NO_STEPS = "they are not as Trainer prints them; describe them with --pattern"
_NO_TIMES = (
    "they have no times; the run's TensorBoard files and its W&B folder have, and so has "
    "standard error after transformers.logging.enable_explicit_format() with log_level='info'"
)

_BAR = re.compile(
    r"\| (?P<step>\d{1,12})/(?P<total>\d{1,12}) \[(?P<elapsed>(?:\d{1,4}:)?\d\d:\d\d)<[\d:?]+, +"
    r"(?:(?P<rate>\d{1,9}\.\d\d)|\?)(?P<unit>it/s|s/it)(?P<postfix>, )?"
)
_EPOCH = re.compile(r"'epoch': '?(\d{1,9}(?:\.\d{1,20})?)['},]")
# It reports a loss that is NaN as 0, but not the gradient's norm.
_BAD_LOSS = re.compile(rf"\{{'loss': '?(?:{NOT_FINITE}|0(?:\.0+)?'?, 'grad_norm': '?nan)")
# What the lines after "Running training" tell. The last two are version 4's and version 5's.
_FIGURES = {
    "Num examples = ": "examples",
    "Num Epochs = ": "epochs",
    "Num update steps per epoch = ": "per_epoch",
    "distributed & accumulation) = ": "batch",
    "Total optimization steps = ": "target",
    "Number of trainable parameters = ": "parameters",
    "Continuing training from global step ": "resumed",
    " and global step ": "resumed",
}
_MAX_LINE_CHARS = 10_000
# Hosts begin to train within this time of each other.
_ONE_BEGINNING_MS = 300_000
# Epochs may have only two decimals, which tell the exact step if an epoch has no more than this.
_EXACT_EPOCH_STEPS = 100
# A resumed run's bar jumps from zero to its first step. That of a fast run skips only a few.
_LEAST_JUMP = 10

HUGGING_FACE = TextFormat(
    "Hugging Face output",
    Rule(Kind.STEP, "| ", _BAR),
    others=(),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.TRAINING_PREP, Cause.RESTORE, Cause.SAVE, EVAL),
    loss=_BAD_LOSS,
)


class _Update(NamedTuple):
    step: int
    # Since the bar was opened.
    elapsed_ms: int


@dataclass
class _Bar:
    total: int
    opened_ms: int | None
    last: _Update
    # How many stops the output had shown by then. A crash draws each bar once more.
    stops: int
    # Those that no attempt has been given yet.
    updates: list[_Update] = field(default_factory=list)
    # `Trainer` draws its bar again after each line that it prints. That tells it from other bars.
    is_redrawn: bool = False

    def move(self, step: int, seconds: int, step_ms: float) -> None:
        """The time is cut to whole seconds, so the rate places a step within its second."""
        steps = step - self.last.step if self.last.step else 1
        expected_ms = self.last.elapsed_ms + round(steps * step_ms)
        self.last = _Update(step, min(max(expected_ms, seconds * 1000), seconds * 1000 + 999))
        self.updates.append(self.last)


@dataclass
class _Run:
    """One call of `Trainer.train`."""

    attempt: TextAttempt
    begin_ms: int
    bar: _Bar | None = None
    # As `_FIGURES` names them.
    figures: dict[str, int] = field(default_factory=dict)
    # The step that the last line with an epoch stands for.
    step_by_epoch: int = 0
    eval_start_ms: int | None = None

    @property
    def steps_per_epoch(self) -> float:
        """Zero if unknown."""
        given = self.figures
        if "per_epoch" in given or not given.get("batch"):
            return given.get("per_epoch", 0)
        batches = given.get("examples", 0) / given["batch"]
        # Older versions plan with whole batches, and count epochs with the remainder too.
        is_older = self.attempt.target == given.get("epochs", 0) * math.floor(batches)
        return batches if is_older else math.ceil(batches)


class HuggingFaceLines:
    """Is shown any text that has no other format, and starts an attempt once it is sure."""

    def __init__(
        self, block: NumberedText, calendar: Calendar, next_attempt: Callable[[], TextAttempt]
    ) -> None:
        self._block, self._calendar, self._next_attempt = block, calendar, next_attempt
        self._lacks_times = False
        self._run: _Run | None = None
        # By their totals.
        self._bars: dict[int, _Bar] = {}
        self._has_seen_losses = self._is_stopped = False
        self._stops = 0
        # A process has started since the last step. If it gets as far as training, it was then.
        self._is_launching = False
        self._launch_ms: int | None = None
        self._chips = ""
        # The newest time since the last step or stop, in the text up to `_searched`.
        self._stamp: Stamp | None = None
        self._searched = self._unscanned = 0

    def read(self) -> None:
        """The block's present text."""
        text, self._unscanned = self._block.text, 0
        hits = [
            (match, take)
            for key, pattern, take in _LINES
            if key in text
            for match in pattern.finditer(text)
        ]
        for match, take in sorted(hits, key=lambda hit: hit[0].start()):
            take(self, match)
        self._scan_for_errors(len(text))
        self._searched -= len(text)

    @property
    def problem(self) -> str:
        """As for `TextLog`. Other scripts have copied the lines with which `Trainer` begins."""
        if self._lacks_times:
            return _NO_TIMES
        run = self._run
        is_lost = run and not run.bar and run.attempt.last_step is None and self._is_training
        return _NO_STEPS if is_lost else ""

    @property
    def _is_training(self) -> bool:
        is_over = self._run is None or self._run.attempt.is_past_steps
        return not (is_over or self._is_stopped or self._is_launching)

    def _on_launch(self, match: re.Match[str]) -> None:
        self._scan_for_errors(match.start())
        self._is_launching = True
        self._launch_ms = self._launch_ms or self._time_of(match)
        self._chips = match.groupdict().get("chips") or self._chips

    def _on_configuration(self, match: re.Match[str]) -> None:
        """An adapter's save loads one too."""
        if self._run is None or self._is_stopped:
            self._on_launch(match)

    def _on_stop(self, match: re.Match[str]) -> None:
        """No time before it is of the next attempt."""
        self._is_stopped, self._launch_ms = True, None
        self._stops += 1
        self._forget_stamps(self._line_end(match))
        # Steps may follow a notice.
        self._scan_for_errors(self._line_end(match))

    def _on_training(self, match: re.Match[str]) -> None:
        time_ms = self._time_of(match) or self._newest_ms(match.start())
        run = self._run
        is_fresh = run and run.attempt.last_step is None and not self._is_stopped
        if run and is_fresh and (time_ms or 0) < run.begin_ms + _ONE_BEGINNING_MS:
            # Each host may say so.
            self._note_progress(match, run)
        else:
            self._begin(match, time_ms)

    def _on_figure(self, match: re.Match[str]) -> None:
        if (run := self._run) is None or run.attempt.last_step is not None:
            return
        name, count = _FIGURES[match[0].removesuffix(match[1])], int(match[1].replace(",", ""))
        # An evaluation tells of its examples too.
        run.figures.setdefault(name, count)
        if name == "target":
            run.attempt.set_target(count)
        elif name == "resumed" and count <= MAX_STEP:
            run.attempt.resumed = count
        elif name == "batch":
            run.attempt.note_size({"batch": str(count), "chips": self._chips})

    def _on_bar(self, match: re.Match[str]) -> None:
        step, total = int(match["step"]), int(match["total"])
        seconds = sum(int(n) * 60**i for i, n in enumerate(reversed(match["elapsed"].split(":"))))
        if not step <= total <= MAX_STEP:
            return
        run, bar, rate = self._run, self._bars.get(total), float(match["rate"] or 0)
        if not (seconds or match["rate"]):
            self._open_bar(match, step, total)
        elif bar is None or seconds < bar.last.elapsed_ms // 1000:
            return
        elif step > bar.last.step:
            is_speed = rate and match["unit"] == "it/s"
            bar.move(step, seconds, 1000 / rate if is_speed else 1000 * rate)
            bar.stops = self._stops
            self._take_steps(match, bar)
        elif step == bar.last.step and bar.stops == self._stops and not match["postfix"]:
            bar.is_redrawn |= 0 < step < total
            if run and run.eval_start_ms and bar is run.bar and bar.opened_ms:
                bar.last = _Update(step, seconds * 1000 + bar.last.elapsed_ms % 1000)
                self._end_evaluation(run, bar.opened_ms + bar.last.elapsed_ms)
            self._take_steps(match, bar)

    def _open_bar(self, match: re.Match[str], step: int, total: int) -> None:
        run, text = self._run, self._block.text
        if run and run.bar and self._is_training:
            if total == run.bar.total and run.eval_start_ms:
                return
            # An evaluation's has no label.
            if total != run.bar.total and text.startswith("  0%", line_start(text, match.start())):
                run.eval_start_ms = run.eval_start_ms or run.attempt.clock_ms
        opened_ms = self._newest_ms(match.start())
        bar = self._bars[total] = _Bar(total, opened_ms, _Update(step, 0), self._stops)
        if run and run.attempt.last_step is None and total == run.attempt.target:
            run.bar = bar
            bar.opened_ms = max(bar.opened_ms or 0, run.begin_ms)
            run.attempt.begin(bar.opened_ms)

    def _take_steps(self, match: re.Match[str], bar: _Bar) -> None:
        run = self._run
        is_nested = run and self._is_training and bar.total != run.attempt.target
        is_new = not (is_nested or (run and run.bar is bar))
        if is_new and bar.is_redrawn and bar.updates and self._has_seen_losses:
            self._begin_with(match, bar)
        if self._run and self._run.bar is bar and bar.opened_ms:
            for step, elapsed_ms in bar.updates:
                # `Trainer`'s own first lines would have said so.
                if self._run.attempt.resumed is None and "parameters" not in self._run.figures:
                    self._run.attempt.resumed = step - 1 if step > _LEAST_JUMP else 0
                self._step(match, self._run, bar.opened_ms + elapsed_ms, step)
            bar.updates.clear()

    def _on_loss(self, match: re.Match[str]) -> None:
        line = self._block.text[match.start() : self._line_end(match)]
        if (epoch := _EPOCH.search(line)) is None:
            return
        self._has_seen_losses = True
        if (run := self._run) is None:
            # Then its bar may yet show that it is the trainer's.
            self._lacks_times |= not any(bar.opened_ms for bar in self._bars.values())
            return
        attempt = run.attempt
        if run.bar is None:
            steps_per_epoch = run.steps_per_epoch
            run.step_by_epoch = min(round(float(epoch[1]) * steps_per_epoch), attempt.target)
            most = attempt.target - (steps_per_epoch > _EXACT_EPOCH_STEPS)
            if time_ms := self._time_of(match):
                self._step(match, run, time_ms, min(run.step_by_epoch, most))
            else:
                self._lacks_times = True
        if attempt.last_step is not None and not attempt.has_ended:
            attempt.note_loss(attempt.last_step_ms, attempt.last_step, not _BAD_LOSS.match(line))

    def _on_evaluation(self, match: re.Match[str]) -> None:
        if (run := self._run) and run.attempt.last_step is not None:
            run.attempt.close_open_save()
            # Its time is on the line before.
            run.eval_start_ms = run.attempt.clock_ms if run.bar else self._newest_ms(match.start())

    def _on_save(self, match: re.Match[str]) -> None:
        run, time_ms = self._run, self._time_of(match)
        if run is None or time_ms is None or self._is_launching or run.attempt.has_ended:
            return
        attempt = run.attempt
        if run.bar is None:
            eval_start_ms = run.eval_start_ms
            if match["step"] and int(match["step"]) <= attempt.target:
                self._step(match, run, eval_start_ms or time_ms, int(match["step"]))
            run.eval_start_ms = eval_start_ms
        self._end_evaluation(run, time_ms)
        attempt.close_open_save()
        attempt.open_save = time_ms, time_ms

    def _on_saved(self, match: re.Match[str]) -> None:
        """Each part has a line, and none says that it is the last."""
        run, time_ms = self._run, self._time_of(match)
        if run and time_ms and run.attempt.open_save and not self._is_launching:
            run.attempt.open_save = run.attempt.open_save[0], run.attempt.advance(time_ms)

    def _on_completion(self, match: re.Match[str]) -> None:
        if (run := self._run) is None:
            # It may have ended before it logged a loss.
            self._lacks_times |= not any(bar.opened_ms for bar in self._bars.values())
            return
        if self._is_launching or run.attempt.is_past_steps:
            return
        if time_ms := self._newest_ms(match.start()):
            if run.bar is None:
                self._step(match, run, time_ms, run.step_by_epoch)
            run.attempt.advance(time_ms)
        run.attempt.is_past_steps = True
        self._note_progress(match, run)

    def _begin(self, match: re.Match[str], time_ms: int | None) -> None:
        self._scan_for_errors(match.start())
        if time_ms is None:
            self._run, self._lacks_times = None, True
            return
        attempt = self._next_attempt()
        attempt.start(min(self._launch_ms or time_ms, time_ms), is_preparing=bool(self._launch_ms))
        self._run = _Run(attempt, time_ms)
        self._note_progress(match, self._run)

    def _begin_with(self, match: re.Match[str], bar: _Bar) -> None:
        """At the default level of logging, nothing is printed before the bar."""
        bar.is_redrawn = False
        self._begin(match, bar.opened_ms)
        if run := self._run:
            run.bar = bar
            run.attempt.set_target(bar.total)

    def _step(self, match: re.Match[str], run: _Run, time_ms: int, step: int) -> None:
        attempt = run.attempt
        if attempt.has_ended or step <= (attempt.last_step or attempt.resumed or 0):
            return
        attempt.resumed = attempt.resumed or 0
        attempt.begin(run.begin_ms)
        attempt.close_open_save()
        attempt.step(time_ms, step)
        run.eval_start_ms = None
        self._note_progress(match, run)

    def _end_evaluation(self, run: _Run, time_ms: int) -> None:
        """One whose end the output does not show counts as training."""
        start_ms, run.eval_start_ms = run.eval_start_ms, None
        if start_ms and start_ms < time_ms <= start_ms + MAX_SPAN_SECONDS * 1000:
            run.attempt.start_evaluating(start_ms)
            run.attempt.stop_evaluating(time_ms)

    def _note_progress(self, match: re.Match[str], run: _Run) -> None:
        self._is_stopped = self._is_launching = False
        self._launch_ms = None
        run.attempt.errors.forget()
        self._unscanned = match.end()
        self._forget_stamps(match.end())

    def _scan_for_errors(self, until: int) -> None:
        """Those after a launch are not the last attempt's."""
        if self._run and not self._is_launching and until > self._unscanned:
            self._run.attempt.errors.scan(self._block, self._unscanned, until)
        self._unscanned = max(until, self._unscanned)

    def _time_of(self, match: re.Match[str]) -> int | None:
        return self._dated(stamp_before(self._block.text, match.start()))

    def _dated(self, stamp: Stamp | None) -> int | None:
        near_ms = self._run.attempt.clock_ms if self._run else None
        return self._calendar.to_ms(stamp, near_ms) if stamp else None

    def _newest_ms(self, until: int) -> int | None:
        for stamp in STAMP.finditer(self._block.between(self._searched, until)):
            self._stamp = stamp
        self._searched = max(until, self._searched)
        return self._dated(self._stamp)

    def _forget_stamps(self, until: int) -> None:
        self._stamp, self._searched = None, until

    def _line_end(self, match: re.Match[str]) -> int:
        limit = min(match.end() + _MAX_LINE_CHARS, len(self._block.text))
        return self._block.text.find("\n", match.end(), limit) + 1 or limit


_Take = Callable[[HuggingFaceLines, re.Match[str]], None]


def _line(take: _Take, key: str, then: str = "") -> tuple[str, re.Pattern[str], _Take]:
    return key, re.compile(re.escape(key) + then), take


_Lines = HuggingFaceLines
# Text that every such line has, its pattern, and the method that takes it.
_LINES = (
    _line(
        _Lines._on_launch, "Process rank: ", r"(?:\d+, world size: (?P<chips>\d+), device: cuda)?"
    ),
    _line(_Lines._on_launch, "PyTorch: setting up devices"),
    _line(_Lines._on_launch, ">> loading ", "(?:weights )?file "),
    _line(_Lines._on_configuration, ">> loading configuration file "),
    _line(_Lines._on_training, "***** Running training *****"),
    *(_line(_Lines._on_figure, words, r"(\d[\d,]{0,25})") for words in _FIGURES),
    ("%|", _BAR, _Lines._on_bar),
    _line(_Lines._on_loss, "{'loss': "),
    _line(_Lines._on_evaluation, "***** Running Evaluation *****"),
    _line(
        _Lines._on_save,
        "Saving model checkpoint to ",
        r"(?:.{0,1000}?checkpoint-(?P<step>\d{1,12})(?!\S))?",
    ),
    _line(_Lines._on_saved, " saved in "),
    # DeepSpeed's.
    _line(_Lines._on_saved, " is ready now!"),
    _line(_Lines._on_completion, "Training completed. Do not forget"),
    _line(_Lines._on_completion, "{'train_runtime': "),
    _line(_Lines._on_stop, "Traceback (most recent call last)"),
    _line(_Lines._on_stop, "CANCELLED AT "),
    # In `torchrun`'s summary, after the time of the failure.
    _line(_Lines._on_stop, "exitcode  : "),
)
