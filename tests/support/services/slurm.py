"""A real Slurm with accounting, on loopback. Its nodes n1 and n2 each pretend to have two GPUs."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from support.services.local_mode import eventually

PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sacct", "munged", "mariadbd", "mariadb-install-db")


def can_run():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def write_settings(path, settings, *more_lines):
    lines = [f"{name}={value}" for name, value in settings.items()]
    path.write_text("\n".join([*lines, *more_lines, ""]))
    path.chmod(0o600 if "dbd" in path.name else 0o644)


class Slurm:
    def __init__(self, folder):
        self.folder, self._daemons = folder, {}
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._controller, self._accounting, self._database, *self._nodes = free_ports(5)

    def run(self, *command, check=True):
        environment = os.environ | self.env | {"SLURM_TIME_FORMAT": "%s"}
        done = subprocess.run(
            list(map(str, command)),
            env=environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip() if not done.returncode else None

    def start(self):
        folder = self.folder
        self._write_settings()
        key = folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o400)
        own_files = [
            f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file")
        ]
        self._spawn("munge", "munged", "--foreground", "--force", f"--key-file={key}", *own_files)
        data = "--no-defaults", "--user=root", f"--datadir={folder}/data"
        self.run("mariadb-install-db", *data, "--skip-test-db")
        (folder / "grants.sql").write_text(
            "CREATE USER books@'127.0.0.1' IDENTIFIED BY 'books';\n"
            "GRANT ALL ON *.* TO books@'127.0.0.1';\n"
        )
        listening = "--bind-address=127.0.0.1", f"--port={self._database}"
        files = f"--socket={folder}/sql.socket", f"--init-file={folder}/grants.sql"
        self._spawn("database", "mariadbd", *data, *listening, *files)
        eventually((folder / "sql.socket").exists)
        self.start_accounting()
        self._spawn("controller", "slurmctld", "-D")
        for node in "n1", "n2":
            (folder / node).mkdir()
            self._spawn(node, "slurmd", "-D", "-N", node)
        idle = "sinfo", "--noheader", "--partition=low", "--states=idle", "--format=%D"
        eventually(lambda: self.run(*idle, check=False) == "2")

    def start_accounting(self):
        self._spawn("accounting", "slurmdbd", "-D")
        eventually(lambda: self.run("sacctmgr", "list", "cluster", check=False))

    def stop(self, name):
        daemon = self._daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(15)
        except subprocess.TimeoutExpired:
            daemon.kill()

    def stop_all(self):
        try:
            if "controller" in self._daemons:
                self.run("scancel", "--user=root", check=False)
                eventually(lambda: not self.run("squeue", "--noheader", check=False))
        finally:
            for name in reversed(list(self._daemons)):
                self.stop(name)

    def _spawn(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                command, env=os.environ | self.env, cwd=self.folder, stdout=log, stderr=log
            )

    def _write_settings(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        munge = f"{folder}/munge.socket"
        shared = {"SlurmUser": "root", "AuthType": "auth/munge"}
        write_settings(
            folder / "slurmdbd.conf",
            shared
            | {"AuthInfo": f"socket={munge}", "PidFile": folder / "accounting.pid"}
            | {"DbdHost": host, "DbdAddr": "127.0.0.1", "DbdPort": self._accounting}
            | {"CommunicationParameters": "NoInAddrAny", "StorageType": "accounting_storage/mysql"}
            | {"StorageHost": "127.0.0.1", "StoragePort": self._database}
            | {"StorageUser": "books", "StoragePass": "books"},
        )
        write_settings(
            folder / "slurm.conf",
            shared
            | {"ClusterName": "tests", "SlurmctldHost": f"{host}(127.0.0.1)"}
            | {"SlurmctldPort": self._controller, "SlurmctldPidFile": folder / "controller.pid"}
            | {"CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny"}
            | {"StateSaveLocation": folder, "SlurmdSpoolDir": f"{folder}/%n"}
            | {"SlurmdPidFile": f"{folder}/%n.pid", "SlurmdParameters": "config_overrides"}
            # A requeued job waits until its credential has expired.
            | {"AuthInfo": f"socket={munge},cred_expire=5"}
            | {"ProctrackType": "proctrack/linuxproc", "TaskPlugin": "task/none"}
            | {"SelectType": "select/cons_tres", "SelectTypeParameters": "CR_Core"}
            | {"SchedulerParameters": "sched_interval=1,batch_sched_delay=0,requeue_delay=3"}
            | {"PreemptType": "preempt/partition_prio", "PreemptMode": "REQUEUE"}
            | {"GresTypes": "gpu", "MpiDefault": "none", "KillWait": 20, "ReturnToService": 1}
            | {"AccountingStorageType": "accounting_storage/slurmdbd"}
            | {"AccountingStorageHost": "127.0.0.1", "AccountingStoragePort": self._accounting}
            | {"AccountingStoragePass": munge, "AccountingStorageTRES": "gres/gpu,gres/gpu:a100"},
            *(
                f"NodeName=n{number} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} "
                "CPUs=8 Gres=gpu:a100:2"
                for number, port in enumerate(self._nodes, 1)
            ),
            "PartitionName=low Nodes=ALL PriorityTier=1 Default=YES",
            "PartitionName=high Nodes=ALL PriorityTier=9 PreemptMode=OFF",
        )
        devices = [f"Name=gpu Type=a100 File=/dev/{each}" for each in ("full", "zero")]
        write_settings(folder / "gres.conf", {}, *devices)


@contextmanager
def slurm_cluster(folder):
    cluster = Slurm(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop_all()
