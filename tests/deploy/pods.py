"""Turns a pod's spec into a container: its command, variables, volumes and probes."""

import os
import re
import subprocess
from base64 import b64decode

from containers import Container, Mount, owned_folder
from control_plane import ApiError


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), text)


class Pod:
    def __init__(self, pod, namespace, host, folder):
        self.name, self.labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        self.spec, self.namespace, self.host, self.address = (
            pod["spec"],
            namespace,
            host,
            host.address,
        )
        (self.container_spec,) = self.spec["containers"]
        security = self.spec["securityContext"]
        self.user = (security["runAsUser"], security["fsGroup"])
        self.claims, self.folder = folder / "claims", folder / pod["metadata"]["uid"]
        self.folder.mkdir()
        self.phase, self.ready, self.probe_time, self.kill_time = "Pending", False, 0, None
        self.container, self.started, self.mounts = None, [], []

    def variables(self):
        fields = {"metadata.name": self.name, "metadata.namespace": self.namespace.name}
        fields["status.podIP"] = self.address
        made = {}
        for entry in self.container_spec.get("env", []):
            if "valueFrom" in entry:
                made[entry["name"]] = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            else:
                made[entry["name"]] = expand(entry["value"], made)
        return made

    def command(self):
        words = self.container_spec["command"] + self.container_spec.get("args", [])
        return [expand(word, self.variables()) for word in words]

    def provide_volumes(self, hosts_file):
        """False while a claim, Secret or ConfigMap is missing."""
        try:
            folders = {volume["name"]: self.provide(volume) for volume in self.spec["volumes"]}
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        self.mounts = [Mount(hosts_file, "/etc/hosts", True)]
        for mount in self.container_spec["volumeMounts"]:
            read_only = mount.get("readOnly", False)
            self.mounts.append(Mount(folders[mount["name"]], mount["mountPath"], read_only))
        return True

    def provide(self, volume):
        if "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"]["claimName"]
            self.namespace.get(f"persistentvolumeclaims/{claim}")
            return owned_folder(self.claims / claim, self.user)
        folder = owned_folder(self.folder / volume["name"], self.user)
        if source := volume.get("configMap"):
            data = self.namespace.get(f"configmaps/{source['name']}")["data"]
            files = {name: text.encode() for name, text in data.items()}
        elif source := volume.get("secret"):
            data = self.namespace.get(f"secrets/{source['secretName']}")["data"]
            files = {name: b64decode(text) for name, text in data.items()}
        else:
            assert "emptyDir" in volume, volume
            files = {}
        for name, content in files.items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(source["defaultMode"])
            os.chown(folder / name, 0, self.user[1])
        return folder

    def run(self, command):
        container = Container(
            command,
            self.folder / f"{self.name}.{len(self.started)}.log",
            mounts=self.mounts,
            variables=self.variables(),
            user=self.user,
            cwd=self.container_spec.get("workingDir", "/"),
            host=self.host,
            hostname=self.name,
            read_only=self.container_spec["securityContext"]["readOnlyRootFilesystem"],
        )
        self.started.append(container)
        return container

    def exec(self, *command, expect=0):
        """As `kubectl exec`, but with processes of its own."""
        return self.run(command).wait_exit(expect)

    def passes_probes(self, caller):
        """Stricter than a kubelet's readiness, so that a mistake in any of the three shows."""
        ports = {p["name"]: p["containerPort"] for p in self.container_spec.get("ports", [])}
        kinds = ("startupProbe", "livenessProbe", "readinessProbe")
        probes = [self.container_spec[k]["httpGet"] for k in kinds if k in self.container_spec]
        urls = [f"http://{self.address}:{ports[p['port']]}{p['path']}" for p in probes]
        curl = [*caller.prefix, "curl", "--fail", "--fail-early", "--noproxy", "*", "-m", "2"]
        return not urls or subprocess.run([*curl, *urls], capture_output=True).returncode == 0

    def close(self):
        for container in self.started:
            container.close()
