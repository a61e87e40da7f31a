"""Under `--dist loadgroup`, pytest-xdist appends `@group` to a test's name. It is the same test."""

import re

_TEST_FUNCTION = re.compile(r"test[_A-Z\d]\w*")


def without_group(name: str, is_pytest: bool = False) -> str:
    """For a JUnit name or a node ID.

    Other tools' names may have an `@` of their own. So unless the name is known to be pytest's,
    what precedes the `@` must be named as a test function is.
    """
    test, _, group = name.rpartition("@")
    path, bracket, parameters = test.partition("[")
    if not test or "]" in group or (bracket and not parameters.endswith("]")):
        return name
    function = path.rpartition(".")[2].rpartition("::")[2]
    is_function = function.isidentifier() if is_pytest else _TEST_FUNCTION.fullmatch(function)
    return test if is_function else name
