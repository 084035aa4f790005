"""etcd as it is run in production, and loopback servers that stand in front of it or for it."""

import base64
import contextlib
import http.client
import http.server
import json
import shutil
import signal
import ssl
import subprocess
import threading

from harness import PATIENCE_S, environment, free_port, wait_for

PASSWORD = "correct horse battery"


def b64(text):
    return base64.b64encode(text.encode()).decode()


def openssl_request(cert, key, subject, *options):
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", subject]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run([*command, "-out", cert, "-keyout", key, *options], check=True)


class Authority:
    """A certificate authority, with certificates for etcd and for agents."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.cert, self.key = folder, folder / "ca.crt", folder / "ca.key"
        openssl_request(self.cert, self.key, f"/CN={folder.name}")
        self.server = self.issue("server", "/O=etcd")
        self.client = self.issue("client", "/O=agents")

    def issue(self, name, subject):
        pair = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        options = ["-CA", self.cert, "-CAkey", self.key]
        options += ["-addext", "basicConstraints=critical,CA:FALSE"]
        options += ["-addext", "subjectAltName=IP:127.0.0.1"]
        options += ["-addext", "extendedKeyUsage=serverAuth,clientAuth"]
        openssl_request(*pair, subject, *options)
        return pair

    def options(self, client=None):
        cert, key = client or self.client
        return ("--etcd-cacert", self.cert, "--etcd-cert", cert, "--etcd-key", key)


class Member:
    """One etcd process. `settings` go into its configuration file."""

    def __init__(self, folder, name="etcd", authority=None, **settings):
        self.folder, self.name, self.authority = folder / name, name, authority
        self.folder.mkdir()
        self.port, self.peer = free_port(), f"http://127.0.0.1:{free_port()}"
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        self.settings = {key.replace("_", "-"): value for key, value in settings.items()}
        self.process, self.has_accounts = None, False

    def start(self, *cluster):
        settings = {
            "name": self.name,
            "data-dir": str(self.folder / "data"),
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer,
            "initial-advertise-peer-urls": self.peer,
            "initial-cluster": ",".join(f"{m.name}={m.peer}" for m in cluster or [self]),
            "heartbeat-interval": 50 if cluster else 10,
            "election-timeout": 500 if cluster else 100,
            "enable-grpc-gateway": True,
            "bcrypt-cost": 4,
        }
        if self.authority:
            settings["client-transport-security"] = {
                "cert-file": str(self.authority.server[0]),
                "key-file": str(self.authority.server[1]),
                "trusted-ca-file": str(self.authority.cert),
                "client-cert-auth": True,
            }
        path = self.folder / "settings.json"
        path.write_text(json.dumps(settings | self.settings))
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                ["etcd", "--config-file", path],
                stdout=log,
                stderr=log,
                env=environment(NO_PROXY="*"),
            )
        return self

    def connect(self):
        if not self.authority:
            return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        context = ssl.create_default_context(cafile=self.authority.cert)
        context.load_cert_chain(*self.authority.client)
        return http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=PATIENCE_S, context=context
        )

    def post(self, path, body, token=None):
        with contextlib.closing(self.connect()) as connection:
            headers = {"Authorization": token} if token else {}
            connection.request("POST", f"/v3/{path}", json.dumps(body), headers)
            return json.loads(connection.getresponse().read())

    def call(self, path, **body):
        root = {"name": "root", "password": "root"}
        token = self.post("auth/authenticate", root)["token"] if self.has_accounts else None
        reply = self.post(path, body, token)
        assert "header" in reply, reply
        return reply

    def wait_ready(self):
        def has_leader():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(OSError, http.client.HTTPException):
                return "leader" in self.post("maintenance/status", {})

        wait_for(has_leader, f"{self.name} to have a leader")
        return self

    def leads(self):
        status = self.call("maintenance/status")
        return status.get("leader") == status["header"]["member_id"]

    def compact(self):
        revision = self.call("kv/put", key=b64("/elsewhere"))["header"]["revision"]
        self.call("kv/compaction", revision=revision, physical=True)

    def enable_accounts(self):
        """The user "trainer" may write the jobs' keys, and "reader" may only read them."""
        keys = {"key": b64("/elastic-train/"), "range_end": b64("/elastic-train0")}
        for name, right in (("root", "READ"), ("trainer", "READWRITE"), ("reader", "READ")):
            self.call("auth/user/add", name=name, password="root" if name == "root" else PASSWORD)
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
            self.call("auth/role/grant", name=name, perm={"permType": right, **keys})
        self.call("auth/enable")
        self.has_accounts = True
        return self

    def kill(self):
        if self.process:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()

    def wipe(self):
        shutil.rmtree(self.folder / "data")


class Server(http.server.ThreadingHTTPServer):
    """`answer(path, headers, body)` gives a status, more headers, and the pieces of a body."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def kill(self):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        # Either side may be killed at any moment.
        with contextlib.suppress(OSError, http.client.HTTPException):
            status, headers, pieces = self.server.answer(self.path, dict(self.headers), body)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


def relay(member, path, headers, body, rewrite=lambda line: line):
    """A Server's answer that comes from a real etcd."""
    connection = member.connect()
    connection.request("POST", path, body, headers)
    response = connection.getresponse()

    def lines():
        with contextlib.closing(connection):
            for line in response:
                yield json.dumps(rewrite(json.loads(line))).encode() + b"\n"

    return response.status, {}, lines()


def as_of_3_6(line):
    """Version 2 of the gateway gives errors as bare gRPC statuses."""
    error = line.get("error")
    if isinstance(error, dict):
        return {"error": {"code": error["grpc_code"], "message": error["message"]}}
    return {"code": line["code"], "message": line["message"]} if error else line
