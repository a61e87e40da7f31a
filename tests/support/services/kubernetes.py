"""A real kube-apiserver on loopback. With no scheduler or kubelet, tests set the pods' states."""

import json
import secrets
import shutil
import ssl
import subprocess
from contextlib import contextmanager
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from support.services.local_mode import eventually
from support.services.slurm import free_ports


def can_run():
    return all(map(shutil.which, ("kube-apiserver", "etcd", "openssl")))


class Kubernetes:
    def __init__(self, folder):
        self.folder, self._daemons, self._token = folder, {}, secrets.token_hex()
        self._api, self._etcd, self._peer = free_ports(3)
        self._certificate = folder / "tls/apiserver.crt"

    def start(self):
        folder = self.folder
        subprocess.run(["openssl", "genrsa", "-out", folder / "sign.key"], check=True)
        (folder / "users.csv").write_text(f"{self._token},tests,0,system:masters\n")
        clients = f"http://127.0.0.1:{self._etcd}"
        self._spawn(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls=http://127.0.0.1:{self._peer}",
        )
        self.start_server()

    def start_server(self):
        """It remembers no change from before it started, so an older watch has expired."""
        folder = self.folder
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd}",
            *(f"--{name}-address=127.0.0.1" for name in ("bind", "advertise")),
            f"--secure-port={self._api}",
            f"--cert-dir={folder}/tls",
            f"--token-auth-file={folder}/users.csv",
            *(
                f"--service-account-{name}-file={folder}/sign.key"
                for name in ("key", "signing-key")
            ),
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
        )
        eventually(self._is_ready)

    def ask(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"https://127.0.0.1:{self._api}{path}", data, headers, method=method)
        context = ssl.create_default_context(cafile=self._certificate)
        with build_opener(ProxyHandler({}), HTTPSHandler(context=context)).open(request) as answer:
            return json.load(answer)

    def config_for(self, token):
        """The variables by which a client reaches this server alone."""
        server = f"https://127.0.0.1:{self._api}"
        cluster = {"server": server, "certificate-authority": str(self._certificate)}
        config = {
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        path = self.folder / f"config-{secrets.token_hex(4)}"
        path.write_text(json.dumps(config))
        return {"KUBECONFIG": str(path)}

    def stop(self, program):
        daemon = self._daemons.pop(program)
        daemon.kill()
        daemon.wait()

    def stop_all(self):
        for program in reversed(list(self._daemons)):
            self.stop(program)

    def _is_ready(self):
        try:
            return self.ask("GET", "/api/v1/namespaces/default")
        except OSError:
            return False

    def _spawn(self, *command):
        with (self.folder / f"{command[0]}.log").open("a") as log:
            self._daemons[command[0]] = subprocess.Popen(command, stdout=log, stderr=log)


@contextmanager
def kubernetes_cluster(folder):
    cluster = Kubernetes(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop_all()
