import ast
from pathlib import Path

from goodstream.trainers import launcher
from goodstream.trainers.adapters import frameworks


def test_the_hook_watches_for_each_framework_that_has_an_adapter():
    # Importing the hook would install it.
    source = (Path(launcher.__file__).parent / "hook" / "sitecustomize.py").read_text()
    (line,) = [each for each in source.splitlines() if each.startswith("_FRAMEWORKS = ")]
    assert set(ast.literal_eval(line.partition("= ")[2])) == set(frameworks._ATTACH_BY_PACKAGE)
