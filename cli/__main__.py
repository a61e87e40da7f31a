"""The `goodstream` command's entry point."""

import atexit
import gc
import os
import sys


def main() -> None:
    # PYTHONPATH is meant for the trainer, whose own `json.py` or `logging.py` must not be ours.
    if sys.argv[1:2] == ["exec"] and (given := os.environ.get("PYTHONPATH")):
        trainers = {os.path.realpath(each) for each in given.split(os.pathsep)}
        sys.path.sort(key=lambda each: os.path.realpath(each) in trainers)
    if sys.argv[1:2] == ["replay"]:
        # It is soon over. Collecting during its imports and at its exit would add a tenth.
        gc.disable()
        atexit.register(gc.freeze)

    from goodstream.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
