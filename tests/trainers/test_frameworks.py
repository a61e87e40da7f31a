import ast
import re
from pathlib import Path

from goodstream.trainers import launcher
from goodstream.trainers.adapters import frameworks


def test_the_hook_watches_for_each_framework_that_has_an_adapter():
    # Importing the hook would install it.
    source = (Path(launcher.__file__).parent / "hook" / "sitecustomize.py").read_text()
    (packages,) = re.findall(r"^_FRAMEWORKS = (\(.*?\))", source, re.MULTILINE | re.DOTALL)
    # Torch's adapter comes with the first call of one of its functions, and two after an import.
    watched = {*ast.literal_eval(packages), "torch", "orbax.checkpoint", "deepspeed"}
    assert watched == set(frameworks._ATTACH_BY_PACKAGE)
