"""A real kube-apiserver and kube-controller-manager, on loopback."""

import http.client
import json
import secrets
import ssl
import subprocess

from fabric import SERVICES
from harness import PATIENCE_S, Etcd, environment, free_port, wait_for
from needs import kubernetes_program, program

NODE = "node"
CONTROLLERS = (
    "job,statefulset,deployment,replicaset,serviceaccount,garbagecollector,disruption,endpointslice"
)
GROUPS = {
    "jobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
}


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.port, self.token = folder, free_port(), secrets.token_hex()
        self.authority, self.config = folder / "server.crt", folder / "kubeconfig"
        self.etcd, self.processes = Etcd(folder), []

    def start(self):
        self.write_credentials()
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.etcd.start_empty()
        key = self.folder / "server.key"
        self.launch(
            "kube-apiserver",
            f"--etcd-servers={self.etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.authority}",
            f"--tls-private-key-file={key}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-cluster-ip-range={SERVICES}",
        )
        wait_for(self.is_ready, "the API server")
        options = [f"--kubeconfig={self.config}", f"--controllers={CONTROLLERS}"]
        self.launch("kube-controller-manager", *options, "--leader-elect=false", "--secure-port=0")
        self.call("POST", "/api/v1/nodes", {"metadata": {"name": NODE}})

    def write_credentials(self):
        make_certificate(self.folder / "server", "127.0.0.1")
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        server = f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(json.dumps(config))
        self.config.chmod(0o600)

    def launch(self, name, *options):
        command = ["setpriv", "--pdeathsig=KILL", kubernetes_program(name), *options]
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log))

    def is_ready(self):
        assert self.processes[0].poll() is None, (self.folder / "kube-apiserver.log").read_text()
        try:
            return self.request("GET", "/readyz") == b"ok"
        except (OSError, ApiError):
            return False

    def request(self, method, path, body=None):
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=self.tls, timeout=PATIENCE_S
        )
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read()
        finally:
            connection.close()
        if reply.status >= 300:
            raise ApiError(reply.status, text.decode())
        return text

    def call(self, method, path, body=None):
        return json.loads(self.request(method, path, body))

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.etcd.kill()


class Namespace:
    """A new namespace that admits only pods of the `restricted` profile, and warns of others."""

    def __init__(self, plane):
        self.plane = plane
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        metadata = {"generateName": "test-", "labels": labels}
        made = plane.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        self.name = made["metadata"]["name"]

    def call(self, method, path, body=None):
        group = GROUPS.get(path.partition("/")[0], "api/v1")
        return self.plane.call(method, f"/{group}/namespaces/{self.name}/{path}", body)

    def get(self, path):
        return self.call("GET", path)

    def list(self, kind):
        return self.get(kind)["items"]

    def evict(self, pod):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.call("POST", f"pods/{pod}/eviction", body)

    def kubectl(self, *arguments, **options):
        return self.tool("kubectl", "--warnings-as-errors", *arguments, **options)

    def helm(self, *arguments, **options):
        return self.tool("helm", *arguments, **options)

    def tool(self, name, *arguments, stdin=None, expect=0):
        result = subprocess.run(
            [kubernetes_program(name), "--namespace", self.name, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env=environment(KUBECONFIG=self.plane.config, HOME=self.plane.folder),
            timeout=PATIENCE_S,
        )
        assert result.returncode == expect, result.stdout + result.stderr
        return result.stderr if expect else result.stdout


def make_certificate(stem, address):
    """Self-signed, for a server at that address and for its clients, as STEM.crt and STEM.key."""
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/O=test", "-addext", f"subjectAltName=IP:{address}"]
    command += ["-addext", "extendedKeyUsage=serverAuth,clientAuth"]
    command += ["-out", f"{stem}.crt", "-keyout", f"{stem}.key"]
    subprocess.run(command, check=True, capture_output=True)
