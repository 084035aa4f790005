"""The Compose file and the systemd unit. No engine or systemd runs them here."""

import configparser
import json
import re
import shlex
import subprocess
from pathlib import Path

from containers import Mount, owned_folder
from harness import BIN, ROOT, environment, exported, run
from needs import kubernetes_program, program

SYSTEMD = ROOT / "deploy/systemd"


def default_grace_s():
    text = " ".join(run("elastic-agent", "--help").stdout.split())
    return int(re.search(r"--grace S [^(]*\(default (\d+)", text)[1])


def test_the_compose_file_is_valid_and_its_commands_train(start, network, scratch, job, reference):
    command = [kubernetes_program("docker-compose"), "-f", ROOT / "deploy/compose/compose.yaml"]
    command += ["--profile", "tools", "config", "--format", "json"]
    result = subprocess.run(command, capture_output=True, env=environment(ELASTIC_JOB=job))
    assert (result.returncode, result.stderr) == (0, b"")
    services = json.loads(result.stdout)["services"]
    build = services["etcd"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(
        ROOT / "deploy/docker/cpu.Dockerfile"
    )
    assert int(services["agent"]["stop_grace_period"].removesuffix("s")) > default_grace_s()

    def up(name):
        service, host = services[name], network.add_host()
        with (scratch / "hosts").open("a") as hosts:
            hosts.write(f"{host.address} {name}\n")
        mounts = [Mount(scratch / "hosts", "/etc/hosts", True)]
        mounts += [Mount(owned_folder(scratch / host.address), path) for path in service["tmpfs"]]
        for volume in service.get("volumes", []):
            source = volume["source"]
            source = source if volume["type"] == "bind" else owned_folder(scratch / source)
            mounts.append(Mount(source, volume["target"], volume.get("read_only", False)))
        entrypoint = ["elastic-agent"] if service["entrypoint"] is None else service["entrypoint"]
        options = {"variables": service.get("environment"), "host": host, "hostname": host.address}
        return start(entrypoint + (service["command"] or []), mounts=mounts, **options)

    (scratch / "hosts").write_text("127.0.0.1 localhost\n")
    up("etcd")
    for agent in [up("agent") for _ in range(services["agent"]["deploy"]["replicas"])]:
        agent.wait_exit()
    assert exported(scratch / "work/job") == reference
    assert "finished" in up("tools").wait_exit()


def test_systemd_accepts_the_unit(scratch):
    unit = scratch / "elastic-train.service"
    unit.write_text((SYSTEMD / unit.name).read_text().replace("=/usr/bin/", f"={BIN}/"))
    command = [program("systemd-analyze"), "verify", "--man=no", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    # It only warns of a key that it does not know, and also of the machine's own units.
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr


def test_the_unit_trains_within_what_systemd_lets_it_write(start, scratch, job, reference):
    text = (SYSTEMD / "elastic-train.service").read_text()
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read_string(text)
    service = unit["Service"]
    assert int(service["TimeoutStopSec"]) > default_grace_s()
    lines = re.findall(r"^Environment=(.*)", text, re.MULTILINE)
    lines += shlex.split((SYSTEMD / "elastic-train.default").read_text(), comments=True)
    variables = dict(line.split("=", 1) for line in lines)
    mounts = [
        Mount(owned_folder(scratch / "state"), f"/var/lib/{service['StateDirectory']}"),
        Mount(owned_folder(scratch / "cache"), f"/var/cache/{service['CacheDirectory']}"),
        Mount(job, "/job.json", True),
    ]
    assert (ROOT / variables["ELASTIC_JOB"].removeprefix("/usr/share/elastic-train/")).is_file()
    variables["ELASTIC_JOB"] = "/job.json"
    command = [service["ExecStart"].removeprefix("/usr/bin/")]
    start(command, mounts=mounts, variables=variables, cwd=service["WorkingDirectory"]).wait_exit()
    assert exported(scratch / "state/run") == reference
    # Outside the unit's own /tmp, where elastic-ctl can reach it.
    signpost = json.loads((scratch / "state/run/.locks/signpost.json").read_text())
    assert signpost["etcd"].startswith(f"unix:///var/cache/{service['CacheDirectory']}/")
