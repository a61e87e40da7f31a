"""The properties that the pytest plugin writes into a JUnit report, and the gate reads."""

# Of a test.
MARKER = "marker"
COMPILE_SECONDS = "goodstream_compile_seconds"
FIXTURE_SECONDS = "goodstream_fixture_seconds"
# Only if its time includes a try that failed.
RETRY_SECONDS = "goodstream_retry_seconds"

# Of the suite.
PLAN = "goodstream_plan"
TESTS_NOT_RUN = "goodstream_tests_not_run"
