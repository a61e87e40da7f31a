"""A command has the same status and output with `goodstream exec` as without it."""

import os
import select
import shlex
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from support.launched import snapshots, started
from support.trainers import wait_until

# Unlike `python -m`, this keeps the working folder's modules out of the launcher.
GOODSTREAM = Path(sys.executable).with_name("goodstream")
RECORDED = ["--destination", "../events.jsonl"]
TRAINER = """
    from goodstream.trainers import goodput_job
    with goodput_job({"run_name": "mine"}) as recorder:
        recorder.record_step_start_time(0)
        print("trained")
"""
SETTINGS = "grep -E '^Sig(Blk|Ign)' /proc/self/status"
SLEEPER = "import time; print('ready'); time.sleep(600)"


def python(script):
    return [sys.executable, "-u", "-c", textwrap.dedent(script)]


def sh(script):
    return ["sh", "-c", script]


def caller(script):
    """One that changes what its command inherits."""
    return python(
        "import os, signal, sys\n"
        "for number in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(number, signal.SIG_DFL)\n"
        f"{script}\n"
        "os.execvp(sys.argv[1], sys.argv[1:])"
    )


def redirected(redirections):
    return [*sh(f'exec "$@" {redirections}'), "sh"]


def hears(name):
    """It says how often that signal came, up to the SIGRTMAX that follows it."""
    return python(f"""
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, both := [signal.{name}, signal.SIGRTMAX])
        print("ready")
        while (number := signal.sigwait(both)) != signal.SIGRTMAX:
            print(number)
        sys.exit(5)
    """)


@dataclass
class Case:
    """Each of `signals` is sent after one more line of output."""

    command: list
    flags: list = field(default_factory=lambda: RECORDED)
    before: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    signals: list = field(default_factory=list)
    send: object = os.kill


BROKEN_STDERR = caller("read, write = os.pipe(); os.close(read); os.dup2(write, 2)")
BROKEN = {
    "no destination": {"flags": []},
    "a mistyped topic": {"flags": ["--destination", "projects/p/topic/t"]},
    "a URL": {"flags": ["--destination", "gs://bucket/events"]},
    "a folder": {"flags": ["--destination", ".."]},
    "no folder": {"flags": ["--destination", "/dev/null/events.jsonl"]},
    "no such home": {"flags": ["--destination", "~no-such-user/events.jsonl"]},
    "a full disk": {"flags": ["--destination", "/dev/full"]},
    "a FIFO with no reader": {"flags": ["--destination", "../fifo"]},
    "a file of another kind": {"flags": ["--destination", "data"], "files": {"data": "mine"}},
    "a bad name": {"flags": [*RECORDED, "--job", "a\nb"]},
    "a bad setting": {"env": {"GOODSTREAM_CHIPS": "many"}},
    "no home": {"env": {"XDG_STATE_HOME": "/dev/null"}},
}
CASES = {
    **{name: Case(sh("cat; exit 3"), **options) for name, options in BROKEN.items()},
    "a trainer": Case(python(TRAINER)),
    "an exception": Case(python("print('a'); 1 / 0")),
    "a crash": Case([*sh('ulimit -c 0; exec "$@"'), "sh", *python("import os; os.abort()")]),
    "no such command": Case(["no-such-command"], before=redirected("2>/dev/null")),
    "a folder as the command": Case(["./"], before=redirected("2>/dev/null")),
    "no #! line": Case(["./job", "a b"], files={"job": 'echo "$0" "$1"; exit 4'}),
    "no #! line, on the PATH": Case(["ls"], files={"ls": "echo own"}, env={"PATH": ":/usr/bin"}),
    "words that are no text": Case(["printf", "%q", "\udcff", "", "--", "--help"]),
    "closed streams": Case(sh("ls /proc/$$/fd"), before=redirected("<&- 2>&- 7</dev/null")),
    "a warning and a closed stderr": Case(["true"], before=redirected("2>&-")),
    "a warning and a full stderr": Case(["true"], before=redirected("2>/dev/full")),
    "a warning and a broken stderr": Case(["cat"], before=BROKEN_STDERR, flags=[]),
    "a mistyped variable and a broken stderr": Case(
        ["cat"], before=BROKEN_STDERR, env={"GOODSTREAM_CHIP": "1"}
    ),
    "a closed stderr and no goodstream": Case(
        python("import sys; sys.modules['goodstream'] = None; import transformers"),
        before=redirected("2>&-"),
        files={"transformers.py": ""},
    ),
    "logging to stdout": Case(
        python("""
            import logging, sys
            logging.basicConfig(stream=sys.stdout)
            import transformers.trainer
        """),
        files={"transformers/__init__.py": "", "transformers/trainer.py": ""},
    ),
    "the C locale": Case(
        sh("env | grep -v -e ^GOODSTREAM_ -e ^PYTHONPATH= -e ^PWD= | sort"),
        before=["env", "-i", "A=b=c", "PATH=/usr/bin"],
    ),
    "default signals": Case(shlex.split(SETTINGS)),
    "ignored and blocked signals": Case(
        shlex.split(SETTINGS),
        before=caller(
            "for number in 1, 2, signal.SIGCHLD: signal.signal(number, signal.SIG_IGN)\n"
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])"
        ),
    ),
    "a status, while the caller ignores its children": Case(
        sh("exit 3"), before=caller("signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    ),
    "loaded modules": Case(
        python(
            "import sys; print(sorted(sys.modules.keys() & sys.stdlib_module_names - {'atexit'}))"
        )
    ),
    "its own logging.py and token.py": Case(
        python("import logging, transformers, token; print(logging.OWN, token.OWN); 1 / 0"),
        files=dict.fromkeys(("logging.py", "token.py"), "OWN = print(__name__)")
        | {"transformers.py": ""},
    ),
    "Ctrl-C": Case(python(SLEEPER), signals=[signal.SIGINT], send=os.killpg),
    "Ctrl-C in a loop": Case(
        python(SLEEPER),
        before=["bash", "-c", '"$@"; echo next run', "bash"],
        signals=[signal.SIGINT],
        send=os.killpg,
    ),
    "Ctrl-\\ with core dumps on": Case(
        sh("ulimit -c 0; echo ready; exec sleep 600"),
        before=[*sh('ulimit -c "$(ulimit -H -c)"; exec "$@"'), "sh"],
        signals=[signal.SIGQUIT],
        send=os.killpg,
    ),
    "SIGTERM": Case(python(SLEEPER), signals=[signal.SIGTERM]),
    "SIGHUP, handled under nohup": Case(
        hears("SIGHUP"), before=["nohup"], signals=[signal.SIGHUP, signal.SIGRTMAX]
    ),
    **{
        f"{name} by {send.__name__}": Case(
            hears(name), signals=[getattr(signal, name), signal.SIGRTMAX], send=send
        )
        for name in ("SIGTSTP", "SIGCONT", "SIGURG", "SIGWINCH", "SIGABRT", "SIGPIPE", "SIGRTMIN")
        for send in (os.kill, os.killpg)
    },
}
QUICK = ("no destination", "no #! line", "Ctrl-C in a loop", "SIGTSTP by kill")


def outcome(case, launcher, folder):
    """The status, stdout, the lines of stderr that are not ours, and the folder's files."""
    for name, text in case.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    folder.mkdir(exist_ok=True)
    words = *case.before, *launcher, *case.command
    pipes = dict.fromkeys(["stdin", "stderr"], subprocess.PIPE)
    env = case.env | {"PYTHONDONTWRITEBYTECODE": "1"}
    with started(*words, env=env, cwd=folder, seconds=60, **pipes) as process:
        head = ""
        for number in case.signals:
            head += process.stdout.readline()
            case.send(process.pid, number)
        out, err = process.communicate("input")
    own_err = [line for line in err.splitlines() if not line.startswith("goodstream: ")]
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    return process.returncode, head + out, own_err, files


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CASES]
)
def test_status_and_output_are_equal(name, tmp_path):
    case = CASES[name]
    os.mkfifo(tmp_path / "fifo")
    alone = outcome(case, ["/usr/bin/env"], tmp_path / "alone")
    assert outcome(case, [GOODSTREAM, "exec", *case.flags, "--"], tmp_path / "under") == alone
    assert alone[0] != -signal.SIGKILL


def under(path):
    return GOODSTREAM, "exec", "--destination", path, "--"


def test_a_shell_sees_the_job_stop_and_go_on(path):
    # The kernel ignores a stop in a group whose parent is in another session.
    words = *under(path), *sh("echo $$; read line; exit 3")
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(words, process_group=0, **pipes) as launcher:
        command = psutil.Process(int(launcher.stdout.readline()))
        try:
            for send in os.kill, os.killpg:
                send(launcher.pid, signal.SIGTSTP)
                assert os.WSTOPSIG(os.waitpid(launcher.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
                assert command.status() == psutil.STATUS_STOPPED
                send(launcher.pid, signal.SIGCONT)
                wait_until(lambda: command.status() != psutil.STATUS_STOPPED)
        finally:
            os.killpg(launcher.pid, signal.SIGCONT)
        launcher.communicate(b"\n")
    assert launcher.returncode == 3


def test_a_pipe_that_the_command_closes_is_closed(path):
    with started(
        *under(path), *sh("exec >&-; read line"), stdin=subprocess.PIPE, stderr=None
    ) as job:
        assert select.select([job.stdout], [], [], 60)[0]
        assert (job.stdout.read(), job.poll()) == ("", None)


def test_a_crash_has_its_reason_though_the_script_has_its_own_logging(path):
    (path.parent / "logging.py").touch()
    (path.parent / "train.py").write_text("import logging; raise MemoryError")
    subprocess.run([*under(path), sys.executable, path.parent / "train.py"])
    assert snapshots(path)[0]["last_failure"]["reason"] == "out_of_memory"
