"""The readers of W&B's run files, and of its history as JSON lines. Each file is one process."""

import math
import re
import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from goodstream.accounting.events.gathered import Item
from goodstream.accounting.thresholds import SILENCE_TIMEOUT_MS
from goodstream.common.reasons import Reason
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.lines import NumberedText, as_lines
from goodstream.ingest.logs.metrics import tags
from goodstream.ingest.logs.metrics.log import (
    JsonRows,
    MetricsLog,
    as_number,
    as_step,
    as_time_ms,
    first_row_in,
    parsed,
)
from goodstream.ingest.logs.metrics.scalars import Scalars, as_count
from goodstream.ingest.logs.text.fatal_errors import FatalErrors, the_cause
from goodstream.ingest.reader import Notes
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.wandb_pb2 import WandbRecord

# The file is a LevelDB log. After its own header come pieces of records, none of which crosses a
# block's end. Each has a checksum, a length, and a type that says which piece it is.
_MAGIC, _MAGIC_BYTES = b":W&B", 7
_BLOCK_BYTES = 2**15
_PIECE = struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4

# W&B's own `_step` counts the calls to `log` unless it is given, so a trainer's own is better.
_STEP_KEY = re.compile(
    r"(?:train(?:er|ing)?[/_])?(?:global|update|optimizer)_steps?"
    r"|(?:train(?:ing)?[/_])?(?:step|iter|iteration)"
)
_WANDBS_STEP, _LIGHTNINGS_STEP = "_step", "trainer/global_step"
# Those of Hugging Face, Lightning and verl, which all their rows about training have.
_TRAINERS_STEPS = ("train/global_step", _LIGHTNINGS_STEP, "training/global_step")
# Hugging Face puts these in the summary, without their prefix, just before the row that lacks them.
_TOTALS = (tags.TRAINING_SECONDS, tags.MEAN_LOSS)
_MEGATRONS_SETTINGS = ("train_iters", "seq_length", "decoder_seq_length", "variable_seq_lengths")
_METADATA = "wandb-metadata.json"
_MAX_METADATA_BYTES = 2**22
# So much of the newest output is searched for the reason of a stop.
_OUTPUT_PIECES, _OUTPUT_PIECE_BYTES = 1_000, 2**14
_EXIT_CODE_OF_CTRL_C = 255
# Older versions write the last row after the exit.
_AFTER_EXIT_MS = 5_000


def is_run_file(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def is_history(head: bytes) -> bool:
    return first_row_in(head).keys() >= {"_timestamp", "_step"}


class WandbLog(MetricsLog):
    """What both forms share: the rows of the history, and the run's settings."""

    kind = "W&B runs"

    def __init__(self, file: LogFile, notes: Notes, are_chips_given: bool) -> None:
        super().__init__(file, notes)
        self._are_chips_given = are_chips_given
        self._config: dict[str, Any] = {}
        self._is_configured = self._lacks_chips = False
        self._host = WandbRecord.Environment()
        # The key that has the step, once one scalar is followed.
        self._step_key: str | None = None
        self._wanted: frozenset[str] | None = None
        # While `_step` has only counted the rows: how many, and how many of them were of no step.
        self._row_count: int | None = 0
        self._other_rows = 0

    def take(self) -> Iterator[Item]:
        if self._lacks_chips and self.has_steps:
            self._notes.warn_once(
                "W&B tells how many GPUs a host has, but not how many a run uses; --chips says so"
            )
        if self._step_key == _WANDBS_STEP and self._row_count:
            self._notes.warn_once(
                "a W&B run has no key such as global_step, so each of its rows counts as a step"
            )
        return super().take()

    def _open(self, opened_ms: int) -> None:
        self._next_attempt(opened_ms, zlib.crc32(b"%d" % opened_ms)).is_training = True
        self._step_key, self._wanted, self._is_configured = None, None, False

    def _take_row(self, row: Mapping[str, Any], time_ms: int) -> None:
        events = self._attempts[-1].events
        trainers_key = next((key for key in _TRAINERS_STEPS if key in row), None)
        if events.has_ended and tags.HUGGING_FACE_LOSS in row:
            # One run may hold several trainers in turn.
            self._open((events.clock_ms or 0) + 1)
        elif trainers_key and self._step_key not in _TRAINERS_STEPS:
            # The rows before the trainer's first were about something else.
            self._open(self._attempts.pop().opened_ms)
        scalars = self._attempts[-1]
        if not (self._is_configured or scalars.is_following):
            self._configure(scalars)
        self._step_key = self._step_key or trainers_key
        key = self._step_key or _step_key_in(row)
        if (step := as_step(row.get(key))) is None:
            return
        if key == _WANDBS_STEP:
            step = self._without_other_rows(step, row, scalars.tag_of_every_step)
        scalars.is_lightning |= key == _LIGHTNINGS_STEP
        for tag in sorted(row, key=_place_in_row):
            number = as_number(row[tag])
            if number is not None and tag != key and not tag.startswith("_"):
                scalars.take(time_ms, step, tag, number)
        if scalars.is_following:
            self._step_key = key
            self._wanted = self._wanted or scalars.wanted_tags

    def _without_other_rows(self, step: int, row: Mapping[str, Any], tag: str | None) -> int:
        """An evaluation's row gets a number too, unless the trainer gives the numbers."""
        self._row_count = step + 1 if step == self._row_count else None
        if self._row_count and tag and tag not in row:
            self._other_rows += 1
        return max(step - self._other_rows, 0)

    def _configure(self, scalars: Scalars) -> None:
        config, self._is_configured = self._config, True
        if _is_hugging_faces(config):
            scalars.set_hugging_face(config)
        elif "tensor_model_parallel_size" in config:
            for name in config.keys() & _MEGATRONS_SETTINGS:
                scalars.take_setting(name, str(config[name])[:20])
        elif steps := _count_at(config, "actor_rollout_ref.actor.optim.total_training_steps"):
            scalars.events.set_target(steps)

        host = self._host if self._host.gpu_count else self._host_in_metadata()
        chips = _chips_of(config, host)
        scalars.events.note_size({"chips": str(chips), "chip": host.gpu_type})
        self._lacks_chips = bool(host.gpu_count and not chips and not self._are_chips_given)

    def _host_in_metadata(self) -> WandbRecord.Environment:
        """Older versions tell of the host only there."""
        folder, host = self.file.path.parent, WandbRecord.Environment()
        for path in folder / "files" / _METADATA, folder / _METADATA:
            # It may be missing, or hold anything.
            with suppress(OSError, AttributeError, TypeError, ValueError), path.open("rb") as file:
                found = parsed(file.read(_MAX_METADATA_BYTES))
                return WandbRecord.Environment(
                    gpu_type=found.get("gpu"),
                    gpu_count=found.get("gpu_count"),
                    slurm=found.get("slurm"),
                )
        return host


class WandbHistory(WandbLog):
    """`wandb-history.jsonl`, as versions before 0.10 wrote it and as W&B's API gives it."""

    def __init__(self, file: LogFile, notes: Notes, are_chips_given: bool) -> None:
        super().__init__(file, notes, are_chips_given)
        self._rows = JsonRows(file, notes)

    def feed(self, block: bytes) -> None:
        self._take(self._rows.feed(block))

    def conclude(self, quiet_ms: float) -> None:
        if quiet_ms == math.inf:
            self._take(self._rows.finish())
        super().conclude(quiet_ms)

    def _take(self, rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            seconds = as_number(row.get("_timestamp"))
            if not (seconds and (time_ms := as_time_ms(seconds))):
                self._rows.skip("its _timestamp is no time in seconds")
                continue
            if not self._attempts:
                runtime = max(as_number(row.get("_runtime")) or 0, 0)
                self._open(as_time_ms(seconds - runtime) or time_ms)
            self._take_row(row, time_ms)


class WandbRun(WandbLog):
    """`run-ID.wandb`."""

    def __init__(self, file: LogFile, notes: Notes, are_chips_given: bool) -> None:
        super().__init__(file, notes, are_chips_given)
        # What is left of the last bytes, and where in the file it begins.
        self._unread, self._offset = b"", 0
        self._pieces: list[bytes] = []
        # Its newest sign of life. The record of its exit has no time.
        self._alive_ms = 0
        self._output: deque[tuple[int, bytes]] = deque(maxlen=_OUTPUT_PIECES)
        self._totals: dict[str, Any] = {}
        self._is_preempted = False
        self._exit_code: int | None = None

    def feed(self, block: bytes) -> None:
        for data in self._records(self._unread + block):
            try:
                self._take(WandbRecord.FromString(data), data)
            except DecodeError:
                self._warn_of_damage()

    def conclude(self, quiet_ms: float) -> None:
        super().conclude(quiet_ms)
        # While it runs, W&B holds its records back until it has a block of them.
        timeout_ms = SILENCE_TIMEOUT_MS if self._exit_code is None else _AFTER_EXIT_MS
        if self._attempts and quiet_ms >= timeout_ms:
            self._end(self._attempts[-1], self._exit_code)

    def _records(self, data: bytes) -> Iterator[bytes]:
        """The whole and undamaged ones. After damage, the next block is the first that is read."""
        at = max(_MAGIC_BYTES - self._offset, 0)
        while at + _PIECE.size <= len(data):
            block_end = at + _BLOCK_BYTES - (self._offset + at) % _BLOCK_BYTES
            checksum, length, kind = _PIECE.unpack_from(data, at)
            start, end = at + _PIECE.size, at + _PIECE.size + length
            if start > block_end:
                at = block_end
                continue
            if len(data) < end <= block_end:
                break
            if end > block_end or checksum != zlib.crc32(data[start - 1 : end]):
                if len(data) < block_end:
                    break
                if any(data[at:block_end]):
                    self._warn_of_damage()
                at, self._pieces = block_end, []
                continue
            if kind in (_WHOLE, _FIRST):
                self._pieces = [data[start:end]]
            elif self._pieces:
                self._pieces.append(data[start:end])
            at = end
            if kind in (_WHOLE, _LAST) and self._pieces:
                pieces, self._pieces = self._pieces, []
                yield b"".join(pieces)
        at = min(at, len(data))
        self._unread, self._offset = data[at:], self._offset + at

    def _take(self, record: WandbRecord, data: bytes) -> None:
        if record.HasField("history"):
            self._take_history(record.history)
        elif record.HasField("summary"):
            if b"train_" in data and _is_hugging_faces(self._config):
                values = {f"train/{key}": each for key, each in _values_in(record.summary).items()}
                self._totals |= {tag: values[tag] for tag in _TOTALS if tag in values}
        elif record.HasField("output") or record.HasField("output_lines"):
            output = record.output if record.HasField("output") else record.output_lines
            self._note_time(output.time)
            self._output.append((self._alive_ms, output.text[-_OUTPUT_PIECE_BYTES:]))
        elif record.HasField("stats"):
            self._note_time(record.stats.time)
        elif record.HasField("run"):
            self._take_run(record.run)
        elif record.HasField("config"):
            self._add_config(record.config)
        elif record.HasField("environment"):
            self._host.MergeFrom(record.environment)
            self._is_configured = False
        elif record.HasField("preempting"):
            self._is_preempted = True
        elif record.HasField("exit"):
            self._exit_code = record.exit.code

    def _take_run(self, run: WandbRecord.Run) -> None:
        """It comes again when the run is renamed."""
        self.run_id, self.run_name = run.id or self.run_id, run.name or self.run_name
        self._add_config(run.config)
        if not self._attempts and self._note_time(run.start_time):
            self._open(self._alive_ms)

    def _add_config(self, config: WandbRecord.Items) -> None:
        self._config |= _values_in(config)
        self._is_configured = False

    def _take_history(self, history: WandbRecord.Items) -> None:
        texts = {item.key or "/".join(item.nested_key): item.json for item in history.items}
        is_new_trainer = self._step_key not in _TRAINERS_STEPS and texts.keys() & _TRAINERS_STEPS
        if self._wanted and not is_new_trainer:
            wanted = {*self._wanted, "_timestamp", self._step_key}
            texts = {key: texts[key] for key in texts if key in wanted or key.endswith("runtime")}
        row = {key: parsed(text) for key, text in texts.items()} | self._totals
        self._totals = {}
        if time_ms := as_time_ms(as_number(row.get("_timestamp"))):
            self._alive_ms = max(self._alive_ms, time_ms)
            if not self._attempts:
                self._open(time_ms)
            self._take_row(row, time_ms)

    def _note_time(self, time: WandbRecord.Time) -> bool:
        time_ms = as_time_ms(time.seconds + time.nanos / 1e9)
        self._alive_ms = max(self._alive_ms, time_ms or 0)
        return time_ms is not None

    def _end(self, scalars: Scalars, code: int | None) -> None:
        """Without an exit code, only if something else tells how it ended."""
        events = scalars.events
        scalars.close()
        scalars.end_if_at_target()
        if events.has_ended:
            return
        # verl gives an exit code of 0 whatever has happened.
        is_success = code == 0 and "actor_rollout_ref" not in self._config
        failure = None if is_success else self._failure_in_output(events.last_step_ms)
        if self._is_preempted:
            failure = EventBatch.Failure(reason=Reason.PREEMPTED, evidence="marked as preempting")
        elif code and not failure:
            reason = Reason.CANCELLED if code == _EXIT_CODE_OF_CTRL_C else Reason.UNKNOWN
            failure = EventBatch.Failure(reason=reason, evidence=f"exit code {code}")
        if failure:
            events.end_with(self._alive_ms, failure)
        elif code == 0:
            scalars.succeed(self._alive_ms)

    def _failure_in_output(self, since_ms: int) -> EventBatch.Failure | None:
        block, errors = NumberedText(f"the last output in {self.file.path.name}"), FatalErrors()
        block.move_on(as_lines(b"".join(text for ms, text in self._output if ms >= since_ms)))
        errors.scan(block)
        cause = the_cause(errors.found)
        return cause.as_failure(is_on_first_host=True) if cause else None


def _is_hugging_faces(config: Mapping[str, Any]) -> bool:
    return "logging_steps" in config and "per_device_train_batch_size" in config


def _values_in(items: WandbRecord.Items) -> dict[str, Any]:
    return {item.key or "/".join(item.nested_key): parsed(item.json) for item in items.items}


def _place_in_row(tag: str) -> tuple[int, bool, str]:
    """A row has no order, but a loss belongs before its norm, and the totals after all else."""
    return _TOTALS.index(tag) if tag in _TOTALS else -1, "loss" not in tag, tag


def _step_key_in(row: Mapping[str, Any]) -> str:
    keys = [key for key in row if _STEP_KEY.fullmatch(key) and as_step(row[key]) is not None]
    return min(keys, key=lambda key: ("global" not in key, -len(key), key), default=_WANDBS_STEP)


def _count_at(config: Any, path: str) -> int:
    for key in path.split("."):
        config = config.get(key) if isinstance(config, dict) else None
    return as_count(config)


def _chips_of(config: Mapping[str, Any], host: WandbRecord.Environment) -> int:
    """Zero if unknown. W&B counts all of one host's GPUs, whichever of them the run uses."""
    of_verl = _count_at(config, "trainer.n_gpus_per_node") * _count_at(config, "trainer.nnodes")
    gpus, nodes = (
        as_count(parsed(host.slurm.get(name, ""))) for name in ("gpus_on_node", "job_num_nodes")
    )
    is_alone = host.gpu_count == 1 and nodes <= 1
    return of_verl or _count_at(config, "world_size") or gpus * nodes or int(is_alone)
