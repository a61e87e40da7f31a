"""What local mode changes in Beam's BundleBasedDirectRunner, the only local one that streams.

Each function names a fault of Beam 2.78, with its place under `apache_beam/runners/direct/`. Where
it cites no upstream issue, a search found none. tests/local/test_patches.py shows each fault on the
runner as Beam ships it, and so fails once a patch can go. All of this is Beam's private API.
"""

# That API has no annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import apache_beam as beam
from apache_beam.runners.direct import direct_runner, transform_evaluator, watermark_manager
from apache_beam.runners.direct.evaluation_context import EvaluationContext
from apache_beam.runners.direct.util import TransformResult
from apache_beam.transforms import core, userstate
from apache_beam.utils.timestamp import MAX_TIMESTAMP

from goodstream.local.reader import Reader

# More than all of the graph's DoFns have together.
_MOST_METHODS = 4_096


def read_with_leases(evaluator: "_ReadEvaluator") -> TransformResult:
    """Takes a bundle from our reader, in place of `transform_evaluator._PubSubReadEvaluator`'s.

    Beam's acknowledges a message before anything is done with it. It takes the clock as its
    watermark, so in a backlog every job looks dead, and it cannot drain. It pulls ten messages at
    a time, and pulls that fail end the pipeline. An idle one holds up all timers for 30 s:
    https://github.com/apache/beam/issues/25442
    """
    reader, context = evaluator.reader, evaluator._evaluation_context
    bundle = context.create_bundle(*evaluator._outputs)
    values = reader.pull()
    for value in values:
        bundle.output(value)
    # An unprocessed bundle makes the runner call again.
    again = [context.create_bundle(evaluator._input_committed_bundle.pcollection)]
    return TransformResult(
        evaluator,
        [bundle] if values else [],
        again if reader.watermark < MAX_TIMESTAMP else [],
        None,
        {None: reader.watermark},
    )


def release_empty_bundle(evaluator: "_ReadEvaluator") -> None:
    """Each pull starts from an empty bundle, which `WatermarkManager._update_pending` never drops.

    The runner scans them all for ever, which fills a core within hours. This report of growing
    memory fits, though it names no cause: https://github.com/apache/beam/issues/18642
    """
    evaluator._execution_context.watermarks.remove_pending(evaluator._input_committed_bundle)


def run_bundles_in_order(_step: Any) -> bool:
    """Says that no step needs `executor._SerialEvaluationState`, which is last in, first out.

    Ticks that catch up would reach the sinks out of order, and Monitoring takes no point behind a
    newer one. The runner has one worker thread, so its plain queue is serial too.
    """
    return False


def share_dofn_between_bundles(context: Any, step: Any, bundle: Any, side_inputs: Any) -> Any:
    """`transform_evaluator._ParDoEvaluator.start_bundle` pickles and unpickles the DoFn each time.

    Its review called that suboptimal: https://github.com/apache/beam/pull/1346
    """
    return transform_evaluator._ParDoEvaluator(
        context, step, bundle, side_inputs, perform_dofn_pickle_test=False
    )


@contextmanager
def inspect_each_dofn_once() -> Iterator[None]:
    """That same `start_bundle` inspects all of a DoFn's methods, and some of them several times.

    Beam has no hook for this, so the functions are replaced for the whole process.
    """
    specs, arguments = userstate.get_dofn_specs, core.get_function_arguments
    importer: Any = transform_evaluator
    userstate.get_dofn_specs = importer.get_dofn_specs = lru_cache(specs)
    core.get_function_arguments = lru_cache(_MOST_METHODS)(arguments)
    try:
        yield
    finally:
        userstate.get_dofn_specs = importer.get_dofn_specs = specs
        core.get_function_arguments = arguments


def scan_timers_only_after_a_change(
    step: "_Watermarks", scan: Callable[[], tuple[list[Any], bool]]
) -> tuple[list[Any], bool]:
    """`WatermarkManager.extract_all_timers` scans all keys of all steps after each bundle of any.

    No timer can have become due unless the step has run, its watermark has moved, or one waits
    for the clock.
    """
    if step.none_due_at is step._input_watermark:
        return [], False
    fired, waits_for_the_clock = scan()
    step.none_due_at = None if fired or waits_for_the_clock else step._input_watermark
    return fired, waits_for_the_clock


def forget_empty_keys(states: dict[bytes, Any]) -> None:
    """`EvaluationContext.handle_result` keeps every key that a step has seen, to be scanned."""
    for key in [key for key, each in states.items() if not any(each.timers.values())]:
        cells = (cell for window in states[key].state.values() for cell in window.values())
        if not (states[key].global_state or any(cells)):
            del states[key]


class _ReadEvaluator(transform_evaluator._PubSubReadEvaluator):
    def __init__(self, reader: Reader, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.reader = reader

    def finish_bundle(self) -> TransformResult:
        release_empty_bundle(self)
        return read_with_leases(self)


class PatchedRegistry(transform_evaluator.TransformEvaluatorRegistry):
    should_execute_serially = staticmethod(run_bundles_in_order)

    def __init__(self, context: EvaluationContext, reader: Reader) -> None:
        super().__init__(context)
        evaluators: dict[type, Any] = self._evaluators
        evaluators[direct_runner._DirectReadFromPubSub] = partial(_ReadEvaluator, reader)
        evaluators[beam.ParDo] = share_dofn_between_bundles


class _Watermarks(watermark_manager._TransformWatermarks):
    none_due_at: Any = None

    def update_timers(self, completed_timers: Any) -> None:
        """Called after each of the step's bundles."""
        self.none_due_at = None
        super().update_timers(completed_timers)

    def extract_transform_timers(self) -> tuple[list[Any], bool]:
        return scan_timers_only_after_a_change(self, self._scan)

    def _scan(self) -> tuple[list[Any], bool]:
        forget_empty_keys(self._keyed_states)
        return super().extract_transform_timers()


class PatchedContext(EvaluationContext):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        manager = self._watermark_manager
        for step, states in self._transform_keyed_states.items():
            manager._transform_to_watermarks[step] = _Watermarks(manager._clock, states, step)
        for step in self._transform_keyed_states:
            manager._update_input_transform_watermarks(step)
