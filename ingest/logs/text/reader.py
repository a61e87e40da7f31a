"""The reader of a trainer's own output."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import tzinfo
from itertools import compress, zip_longest
from operator import itemgetter, ne

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import Item
from goodstream.common.evidence import as_evidence
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.lines import NumberedText
from goodstream.ingest.logs.path_names import slurm_id_in
from goodstream.ingest.logs.step_sizes import StepSizes
from goodstream.ingest.logs.text.fatal_errors import FatalError, FatalErrors, may_have_errors
from goodstream.ingest.logs.text.formats import Kind, Rule, TextFormat
from goodstream.ingest.logs.text.hugging_face import HUGGING_FACE, HuggingFaceLines
from goodstream.ingest.logs.text.search import format_of, hits_in, line_start, stamp_before
from goodstream.ingest.logs.text.stops import Stage, TextAttempt
from goodstream.ingest.logs.times import FORMS, STAMP, Calendar, from_epoch
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_SPAN_SECONDS, MAX_STEP

# Colours and moves of the cursor, the choices of a character set that `tput` adds, and links.
_TERMINAL_CODE = re.compile(
    r"\x1b(?:\[[0-?]*[A-Za-z]\x0f?|[()][0-9A-B]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))"
)
# Ranks start within this time of each other.
_ONE_START_MS = 30_000
# A step's line may be printed this long after the line that ends its attempt.
_LAST_LINES_MS = 1_000
# Megatron times its look for a checkpoint also when there is none.
_LEAST_RESTORE_MS = 100
# A rotated file's first time may be this much before the last time of the file before it.
_OVERLAP_MS = 10_000
# How much of a step's line is read for its loss and size, and how many usual lines in a row are.
# The first steps are slow, so their speeds are printed with few digits.
_LINE_CHARS = 2_000
_LINES_TO_READ = 10
# Fewer steps are read as fast one by one.
_LEAST_AT_ONCE = 8
_STEP_DIGITS = len(str(MAX_STEP))
_STAGE_AFTER = {
    Kind.SAVING: Stage.SAVING,
    Kind.SAVE_START: Stage.SAVING,
    Kind.SAVED: Stage.SAVED,
    Kind.SAVE_END: Stage.SAVED,
    Kind.SAVE_DONE: Stage.SAVED,
    Kind.SUCCESS: Stage.SHUTTING_DOWN,
}
# Once an attempt is past its steps, these are of the next one, whose start was not seen.
_OF_START_UP = {Kind.LAUNCHED, Kind.TIME, Kind.RESUME, Kind.RESTORED, Kind.BEGIN}
# The errors before these were survived.
_PROGRESS = {Kind.START, Kind.TIME, Kind.BEGIN, Kind.STEPS_DONE, Kind.SUCCESS}


class TextLog:
    """Attributes:

    attempts: all that it has had, in order. The last is the present one.
    format: None while no line of any format has come.
    errors: those of a file that has no format, such as an attempt's standard error.
    problem: why lines that tell of steps could not be used, if some could not.
    """

    def __init__(
        self,
        file: LogFile,
        zone: tzinfo | None,
        given: TextFormat | None,
        warn_once: Callable[[str], None],
    ) -> None:
        self.file, self._zone, self._given, self._warn_once = file, zone, given, warn_once
        self._block = NumberedText(file.path.name)
        self.calendar = Calendar(zone, file.status.st_mtime)
        self.format: TextFormat | None = None
        self.errors = FatalErrors(keeps_newest=True)
        self.has_steps = False
        self.problem = ""
        self.attempts: list[TextAttempt] = []
        self._usual_pace_ms = 0.0
        self._hugging_face = HuggingFaceLines(
            self._block, self.calendar, lambda: self._next_attempt(HUGGING_FACE)
        )
        # The step lines' group `usual`, and how many more such lines are to be read.
        self._usual: str | None = None
        self._lines_to_read = 0

    def feed(self, text: str) -> None:
        text = _plain(text)
        self._block.move_on(text)
        if not self.has_steps:
            self.format = format_of(text, self._given) or self.format
        if self.format and self.format is not HUGGING_FACE:
            self._read(text, self.format, is_cut_off=not text.endswith("\n"))
        elif not self._given:
            self._read_hugging_face()
        if self.format is None:
            self.errors.scan(self._block)

    def is_carried_on_by(self, head: str) -> bool:
        """Whether a file that begins so is the rest of this one, if its name says that it may be.

        Copies and other ranks' logs have such names too. So do the files of other attempts, which
        are left apart since each may have its own standard error.
        """
        head = _plain(head)
        if self._goes_back_in_time(head):
            return False
        if self.format is None:
            return self.file.is_standard_error or not self.errors.found
        last_step = self.attempts[-1].last_step if self.attempts else None
        hit = None if self.format is HUGGING_FACE else next(hits_in(head, self.format), None)
        if last_step is None or hit is None:
            return True
        start, _, rule, match = hit
        if rule.kind is Kind.START:
            return may_have_errors(head[:start])
        return rule.kind is not Kind.STEP or (self._number_in(match) or 0) >= last_step

    def carry_on_in(self, file: LogFile) -> None:
        self.file = file
        self._block.move_to_file(file.path.name)

    def follow_on_from(self, other: "TextLog") -> None:
        """The job's file that was read before this one, and that has attempts."""
        last = other.attempts[-1]
        if last.first_ms and last.clock_ms:
            self.calendar.other_span_ms = last.first_ms, last.clock_ms

    def conclude(self, beside: Sequence[FatalError], quiet_ms: float) -> None:
        """Ends the attempts that are over. The arguments are as for `TextAttempt.conclude`."""
        for attempt, following in zip_longest(self.attempts, self.attempts[1:]):
            if following and attempt.is_closed:
                continue
            self._check_hour(attempt)
            until_ms = following.first_ms if following else None
            is_over = until_ms is not None or quiet_ms == math.inf
            attempt.conclude(beside, until_ms, math.inf if is_over else quiet_ms)
            if is_over:
                attempt.close()

    def take(self) -> Iterator[Item]:
        """The events since the last call."""
        for attempt in self.attempts:
            yield from attempt.take()

    def _check_hour(self, attempt: TextAttempt) -> None:
        is_restart = (
            attempt.has_resumed or attempt is not self.attempts[0] or self.calendar.other_span_ms
        )
        if is_restart and (local := self.calendar.in_repeated_hour(attempt.first_ms or 0)):
            self._warn_once(
                f"{self.file.path}: an attempt starts at {local:%Y-%m-%d %H:%M}, which came twice "
                f"in {local.tzinfo}; it is read as {local:%Z}, so its outage may be an hour off"
            )

    def _goes_back_in_time(self, head: str) -> bool:
        earlier = list(STAMP.finditer(self._block.before(len(self._block.text))))
        if not (earlier and (stamp := STAMP.search(head))):
            return False
        calendar = Calendar(self._zone, self.file.status.st_mtime)
        last_ms = calendar.to_ms(earlier[-1], None)
        first_ms = calendar.to_ms(stamp, last_ms)
        return bool(last_ms and first_ms and first_ms < last_ms - _OVERLAP_MS)

    def _read_hugging_face(self) -> None:
        known = len(self.attempts)
        self._hugging_face.read()
        newest = self.attempts[max(known - 1, 0) :]
        self.has_steps |= any(each.last_step is not None for each in newest)
        self.problem = self._hugging_face.problem

    def _read(self, text: str, text_format: TextFormat, is_cut_off: bool) -> None:
        # Errors count only after the last progress, so the text before that is never searched.
        unscanned = 0
        attempt = self.attempts[-1] if self.attempts else self._next_attempt(text_format)
        # Looking these up for each step would add a tenth to the time.
        step_rule, training = text_format.step, Stage.TRAINING
        has_usual = "usual" in step_rule.pattern.groupindex
        for start, end, rule, match in hits_in(text, text_format, self._take_usual_steps):
            time_ms = self._time_of(text, start, rule, match, attempt.clock_ms)
            if rule is step_rule:
                number = self._number_in(match)
                if number is None or number == attempt.last_step:
                    continue
                if is_cut_off and number < (attempt.last_step or 0):
                    continue
                if time_ms is None or attempt.start_before_ms is not None:
                    time_ms = self._first_or_untimed_step(start, match, number, time_ms)
                    if time_ms is None:
                        continue
                is_over = attempt.has_ended or attempt.is_past_steps
                if is_over and time_ms <= (attempt.clock_ms or 0) + _LAST_LINES_MS:
                    continue
                if is_over or attempt.is_rolled_back_by(time_ms, number):
                    attempt.errors.scan(self._block, unscanned, line_start(text, start))
                    before, attempt = attempt, self._next_attempt(text_format)
                    attempt.set_target(before.target)
                    attempt.sizes = StepSizes(before.sizes)
                if attempt.last_step is None:
                    _note_target(attempt, match)
                    self.has_steps = True
                attempt.step(time_ms, number)
                attempt.save_start_ms, attempt.stage = None, training
                usual = match["usual"] if has_usual else None
                if usual is None or usual != self._usual or self._lines_to_read:
                    line = text[start : start + _LINE_CHARS].partition("\n")[0]
                    self._read_step_line(line, match, usual, number)
            elif rule.kind is Kind.SIZE:
                attempt.note_size(match.groupdict())
                continue
            elif rule.kind is Kind.NOTICE:
                if line_start(text, start) >= unscanned:
                    line_end = text.find("\n", end) + 1 or end
                    attempt.errors.scan(self._block, unscanned, line_end)
                    unscanned = line_end
                continue
            else:
                if rule.kind is Kind.START and self._is_another_start(time_ms):
                    attempt.errors.scan(self._block, unscanned, line_start(text, start))
                    attempt = self._next_attempt(text_format)
                self._take(start, rule, match, time_ms)
                if rule.kind not in _PROGRESS:
                    continue
            attempt.errors.forget()
            unscanned = end
        attempt.errors.scan(self._block, unscanned)

    def _take_usual_steps(self, matches: Sequence[re.Match[str]]) -> int:
        """Nearly all of a long log, at once. It leaves the last step to be read as any other is.

        Returns:
            How many it took: none, unless they tell only that training goes on as before.
        """
        attempt, text = self.attempts[-1], self._block.text
        is_over = attempt.has_ended or attempt.is_past_steps
        is_steady = attempt.has_given_steps and self._usual is not None and not self._lines_to_read
        if is_over or not is_steady or len(matches) < _LEAST_AT_ONCE:
            return 0
        logged = [attempt.last_step or 0, *map(int, map(itemgetter("step"), matches))]
        # Each rank may log a step.
        new = list(compress(range(len(matches)), map(ne, logged, logged[1:])))
        if len(new) < _LEAST_AT_ONCE or logged != sorted(logged):
            return 0
        if len(new) < len(matches):
            matches, logged = [matches[i] for i in new], [logged[0], *(logged[i + 1] for i in new)]
        starts = list(map(re.Match.start, matches))
        is_usual = set(map(itemgetter("usual"), matches)) == {self._usual}
        stamp = stamp_before(text, starts[0])
        if not (stamp and is_usual and logged[-1] <= (attempt.target or MAX_STEP)):
            return 0
        chars = starts[0] - stamp.start()
        times_ms = self.calendar.all_to_ms([text[i - chars : i] for i in starts], attempt.clock_ms)
        if not times_ms or times_ms != sorted(times_ms) or times_ms[0] < attempt.last_step_ms:
            return 0
        attempt.take_steps(times_ms[:-1], logged[1:-1])
        return new[-1]

    def _read_step_line(
        self, line: str, match: re.Match[str], usual: str | None, number: int
    ) -> None:
        """For its loss, and the step's size."""
        assert self.format
        attempt, time_ms = self.attempts[-1], self.attempts[-1].last_step_ms
        if number != attempt.last_step:
            return
        self._lines_to_read = self._lines_to_read - 1 if usual == self._usual else _LINES_TO_READ
        self._usual = usual
        if loss := self.format.loss.search(line):
            attempt.note_loss(time_ms, number, is_finite=loss["bad"] is None)
        figures: dict[str, str | None] = {}
        for pattern in self.format.sizes:
            if found := pattern.search(line):
                figures |= found.groupdict()
        if tokens := figures.pop("tokens", None):
            if attempt.count_tokens(float(tokens), time_ms, number):
                attempt.note_size({"batch": figures["batch"] or ""}, time_ms, number)
        elif figures or attempt.first_logged == number:
            times = {name: match.groupdict().get(name) for name in ("ms", "seconds")}
            attempt.note_size(figures | times, time_ms, number)

    def _next_attempt(self, text_format: TextFormat) -> TextAttempt:
        self.format, self._usual = text_format, None
        self.attempts.append(TextAttempt(self.format, self.calendar))
        self.attempts[-1].set_scheduler_id(slurm_id_in(self.file.path))
        return self.attempts[-1]

    def _is_another_start(self, time_ms: int | None) -> bool:
        attempt = self.attempts[-1]
        if attempt.clock_ms is None:
            return False
        if time_ms is None or attempt.start_ms is None or attempt.last_step is not None:
            return True
        is_over = attempt.has_ended or attempt.is_past_steps
        return is_over or time_ms - attempt.start_ms > _ONE_START_MS

    def _time_of(
        self, text: str, start: int, rule: Rule, match: re.Match[str], near_ms: int | None
    ) -> int | None:
        stamp = stamp_before(text, start) if rule.key else None
        if stamp is None and "time" in rule.pattern.groupindex:
            written = match["time"] or ""
            if (stamp := STAMP.search(written)) is None:
                time_ms = from_epoch(written)
                self.calendar.has_known_zone |= time_ms is not None
                return time_ms
        return self.calendar.to_ms(stamp, near_ms) if stamp else None

    def _number_in(self, match: re.Match[str]) -> int | None:
        written = match["step"] or ""
        if written.isdecimal() and len(written) < _STEP_DIGITS:
            return int(written)
        try:
            number = float(written.replace(",", ""))
        except ValueError:
            number = math.nan
        if 0 <= number <= MAX_STEP and number.is_integer():
            return int(number)
        self.problem = f"the step {written!r:.60} is not a whole number from 0 to {MAX_STEP}"
        return None

    def _first_or_untimed_step(
        self, start: int, match: re.Match[str], number: int, time_ms: int | None
    ) -> int | None:
        """When it was done. A line without a time says how long each step since the last took."""
        attempt = self.attempts[-1]
        if time_ms is not None:
            attempt.start_if_untimed(time_ms)
            return time_ms
        if "time" in match.re.groupindex:
            self.problem = f"the time {match['time']!r:.60} is not like {FORMS}"
            return None
        if attempt.last_step is not None:
            since_ms, steps = attempt.last_step_ms, number - attempt.last_step
        elif (clock_ms := self._clock_or_last_stamp(start)) is not None:
            since_ms, steps = clock_ms, number - (attempt.resumed or 0)
            attempt.begin(clock_ms)
        else:
            self.problem = "they have no times, and neither has any line before them"
            return None
        length_ms = round(max(steps, 1) * _length_ms(match))
        if length_ms > MAX_SPAN_SECONDS * 1000:
            return None
        # Some versions count a save or an evaluation in the next steps' time, and some do not.
        pause_ms = (attempt.clock_ms or since_ms) - since_ms
        usual_ms = self._usual_pace_ms * steps
        if not pause_ms:
            self._usual_pace_ms = _length_ms(match)
        elif length_ms <= pause_ms or length_ms < usual_ms + pause_ms / 2:
            length_ms += pause_ms
        return since_ms + length_ms

    def _clock_or_last_stamp(self, start: int) -> int | None:
        attempt = self.attempts[-1]
        if attempt.clock_ms is None and not self.problem:
            stamps = reversed(list(STAMP.finditer(self._block.before(start))))
            times_ms = (self.calendar.to_ms(stamp, None) for stamp in stamps)
            if time_ms := next(filter(None, times_ms), None):
                attempt.start_if_untimed(time_ms)
                attempt.advance(time_ms)
        return attempt.clock_ms

    def _take(self, start: int, rule: Rule, match: re.Match[str], time_ms: int | None) -> None:
        """Any line but a step's or a notice's."""
        attempt = self.attempts[-1]
        if attempt.has_ended or attempt.stage is Stage.SHUTTING_DOWN:
            return
        if attempt.is_past_steps and rule.kind in _OF_START_UP:
            return
        attempt.stage = _STAGE_AFTER.get(rule.kind, attempt.stage)
        if rule.kind is Kind.TESTED and attempt.has_taken_all_steps:
            attempt.stage = Stage.SHUTTING_DOWN
        attempt.is_past_steps |= rule.kind in (Kind.STEPS_DONE, Kind.SUCCESS)
        _note_target(attempt, match)
        groups, length_ms = match.groupdict(), round(_length_ms(match))
        if rule.kind is Kind.START and attempt.start_ms is None:
            attempt.start_before_ms = 0
        elif rule.kind is Kind.LAUNCHED and attempt.start_before_ms is not None:
            attempt.start_before_ms = min(length_ms, MAX_SPAN_SECONDS * 1000)
        if groups.get("step"):
            attempt.resumed = int(groups["step"])
        elif groups.get("next_step"):
            attempt.resumed = max(int(groups["next_step"]) - 1, 0)
        if time_ms is not None:
            attempt.start_if_untimed(time_ms)
        elif rule.kind is Kind.BEGIN:
            time_ms = self._clock_or_last_stamp(start)
        elif length_ms and attempt.clock_ms is not None and length_ms <= MAX_SPAN_SECONDS * 1000:
            time_ms = attempt.clock_ms + length_ms
        follows_its_step = groups.get("after") == str(attempt.last_step)
        if follows_its_step and attempt.clock_ms and (time_ms or 0) > attempt.clock_ms:
            attempt.start_evaluating(attempt.clock_ms)
        if time_ms is not None:
            self._take_timed(rule, start, time_ms - length_ms, time_ms)

    def _take_timed(self, rule: Rule, start: int, start_ms: int, time_ms: int) -> None:
        attempt = self.attempts[-1]
        match rule.kind:
            case Kind.TIME | Kind.STEPS_DONE | Kind.SUCCESS:
                attempt.advance(time_ms)
            case Kind.BEGIN:
                attempt.begin(time_ms)
            case Kind.RESTORED if time_ms - start_ms >= _LEAST_RESTORE_MS:
                attempt.restore(start_ms, time_ms)
            case Kind.SAVED:
                attempt.save(start_ms, time_ms)
            case Kind.SAVE_START:
                attempt.save_start_ms = attempt.save_start_ms or time_ms
            case Kind.SAVE_END if attempt.save_start_ms:
                attempt.save(attempt.save_start_ms, time_ms)
                attempt.save_start_ms = None
            case Kind.EVALUATED if time_ms - start_ms <= MAX_SPAN_SECONDS * 1000:
                attempt.start_evaluating(start_ms)
                attempt.stop_evaluating(time_ms)
            case Kind.EVAL_START:
                attempt.start_evaluating(time_ms)
            case Kind.EVAL_END:
                attempt.stop_evaluating(time_ms)
            case Kind.EXIT if attempt.has_reached_target:
                attempt.end(time_ms, Event.SUCCEEDED)
            case Kind.EXIT:
                place = self._block.place(self._block.line_at(start))
                evidence = as_evidence("", "the trainer left before its last step", place)
                failure = EventBatch.Failure(reason=rule.reason.value, evidence=evidence)
                attempt.end(time_ms, Event.PREEMPTED, failure)


def _plain(text: str) -> str:
    # A log that was copied from a web page has these.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    return _TERMINAL_CODE.sub("", text) if "\x1b" in text else text


def _length_ms(match: re.Match[str]) -> float:
    groups = match.groupdict()
    return float(groups.get("ms") or 0) or float(groups.get("seconds") or 0) * 1000


def _note_target(attempt: TextAttempt, match: re.Match[str]) -> None:
    if (target := match.groupdict().get("target") or "").isdecimal():
        attempt.set_target(int(target[:20]))
