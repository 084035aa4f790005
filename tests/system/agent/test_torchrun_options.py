"""torchrun's command lines: how a script is run, where its output goes, and what is refused."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import BIN, SCRIPTS, environment, free_port, processes_naming, run, wait_for

SHOW = SCRIPTS / "show.py"


@pytest.fixture
def launch(tmp_path):
    def call(*words, **options):
        options = {"PYTHON_EXEC": sys.executable, "cwd": tmp_path} | options
        return run("elastic-agent", *words, ELASTIC_WORK_DIR=tmp_path / "work", **options)

    yield call
    wait_for(lambda: not processes_naming(tmp_path), "the private etcd to end")


def shown(result):
    notes = map(json.loads, result.stdout.splitlines())
    return sorted(notes, key=lambda note: note["RANK"])


@pytest.mark.parametrize(
    ("words", "variables"),
    [
        ("--nnodes=1:1 --nproc_per_node=2 --max_restarts 5", {}),
        ("--nnode 1 --nproc 2 --max-r 5 --rdzv_endpoint= --monitor_interval 5", {}),
        ("--standalone --start-method fork", {"PET_NPROC_PER_NODE": 2, "PET_MAX_RESTARTS": 5}),
        ("--nodes 1 --nproc-per-node 2", {"PET_NNODES": 9, "PET_NPROC_PER_NODE": "x"}),
        ("--rdzv-backend c10d --rdzv-endpoint localhost:0", {"ELASTIC_NPROC_PER_NODE": 2}),
    ],
)
def test_spellings(launch, words, variables):
    variables = {"PET_MAX_RESTARTS": 5 if "max" not in words else 6} | variables
    notes = shown(launch(*words.split(), SHOW, **variables))
    assert [note["LOCAL_RANK"] for note in notes] == ["0", "1"]
    assert notes[0]["TORCHELASTIC_MAX_RESTARTS"] == "5"


def test_what_follows_the_script_is_its_own(launch):
    words = ["--nodes", "9", "--help", "--", "", "a b", *map(str, range(1000))]
    templates = ["--gpu=${local_rank}", "$local_rank/x", "$local_ranks", "$$", "${rank}", "$"]
    _, note = shown(launch("--nproc-per-node", 2, SHOW, *words, *templates))
    filled = ["--gpu=1", "1/x", "$local_ranks", "$", "${rank}", "$"]
    assert note["argv"] == [str(SHOW), *words, *filled]


def test_ways_to_run(launch, tmp_path):
    script = tmp_path / "trainer"
    script.write_text(f"#!/no/such/python\n{SHOW.read_text()}")
    for words, variables in [
        (["-m", "show"], {"PYTHONPATH": SCRIPTS}),
        (["show"], {"PYTHONPATH": SCRIPTS, "PET_MODULE": 1}),
        (["--no_python", sys.executable, SHOW], {}),
        (["--run-path", "--no-python", SHOW], {}),
        ([script], {}),
    ]:
        (note,) = shown(launch(*words, "-m", **variables))
        assert (note["name"], note["argv"][1:]) == ("__main__", ["-m"])
    assert shown(launch(ELASTIC_JOB=SHOW))


def test_inherited_values_are_overwritten_or_kept_as_torchrun_does(launch, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (note,) = shown(launch(SHOW, RANK=7, TORCHELASTIC_USE_AGENT_STORE=True))
    assert (note["RANK"], note["TORCHELASTIC_USE_AGENT_STORE"]) == ("0", "False")
    assert "OMP_NUM_THREADS" not in note
    kept = {"OMP_NUM_THREADS": "3", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
    options = ("--nproc-per-node", 2, "--virtual-local-rank")
    _, note = shown(launch(*options, SHOW, CUDA_VISIBLE_DEVICES="4, 6", **kept))
    assert kept.items() <= note.items()
    assert (note["LOCAL_RANK"], note["CUDA_VISIBLE_DEVICES"]) == ("0", "6")


def test_one_node_gets_the_port_that_it_asks_for(launch):
    port = free_port()
    (note,) = shown(launch("--master_addr", "localhost", "--master_port", port, SHOW))
    assert (note["MASTER_ADDR"], note["MASTER_PORT"]) == ("localhost", str(port))


def test_two_jobs_of_one_node_do_not_meet(plain):
    nodes = [plain.start(), plain.start()]
    assert len({note["MASTER_PORT"] for note in plain.running(nodes, world=1)}) == 2
    plain.finish(*nodes)


def test_redirects_tee_and_filters(launch, tmp_path):
    options = ["--nproc-per-node", 4, "--log-dir", "logs", "--rdzv-id", "night", "--role", "t"]
    options += ["-r", "0:1", "-t1:3,3:3", "--local-ranks-filter", "0,1"]
    result = launch(*options, "--duplicate-stderr-filters", "a,,b,from 1", SHOW)
    (attempt,) = tmp_path.glob("logs/night_*/attempt_0")
    files = {str(p.relative_to(attempt)): p.read_text() for p in attempt.rglob("*.log")}
    assert sorted(files) == [
        *("0/stdout.log", "1/stderr.log", "1/stdout.log", "3/stderr.log", "3/stdout.log"),
        "filtered_stderr.log",
    ]
    assert result.stdout == "[t1]:" + files["1/stdout.log"]
    warnings = sorted(line for line in result.stderr.splitlines() if "warning from" in line)
    assert warnings == ["[t1]:warning from 1", "warning from 0"]
    assert files["filtered_stderr.log"] == "[t1]:warning from 1\n"
    error_file = json.loads(files["3/stdout.log"])["TORCHELASTIC_ERROR_FILE"]
    assert error_file == str(attempt / "3/error.json")


def test_each_attempt_keeps_its_logs_and_its_last_words_are_shown(launch, tmp_path):
    code = "import sys; print('x' * 10000); print('a\\rb', end=''); sys.exit(3)"
    words = ("--tee", 1, "--max-restarts", 1, "--no-python", sys.executable, "-c", code)
    result = launch(*words, expect=1, TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE="<${rank}> ")
    assert result.stdout == 2 * f"<0> {'x' * 10000}\n<0> a\n<0> b\n"
    assert len(list(tmp_path.glob("work/logs/*/attempt_[01]/0/stdout.log"))) == 2


def test_a_console_that_nobody_reads_holds_nothing_up(tmp_path):
    code = "for i in range(200000): print(i)"
    command = [BIN / "elastic-agent", "--work-dir", tmp_path, "--tee", "1", "--grace", "600"]
    command += ["--no-python", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as agent:
        wait_for(
            lambda: any("finished" in path.read_text() for path in tmp_path.glob("events/*")),
            "the job to finish",
        )
        lines = agent.stdout.read().decode().splitlines()
    assert agent.returncode == 0
    assert lines == [f"[default0]:{i}" for i in range(200000)]


def test_a_folder_that_cannot_be_written_is_no_obstacle(tmp_path):
    (tmp_path / "runs").touch()
    variables = {"TMPDIR": tmp_path, "PYTHON_EXEC": sys.executable}
    assert shown(run("elastic-agent", SHOW, cwd=tmp_path, **variables))
    assert (tmp_path / f"elastic-train-{os.getuid()}/show/events").is_dir()
    wait_for(lambda: not processes_naming(tmp_path), "the private etcd to end")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--numa-binding node", "--numa-binding is not supported"),
        ("--logs_specs mine", "--logs-specs is not supported"),
        ("--event-log-handler console", "--event-log-handler is not supported"),
        ("--run-path --start-method fork", "--start-method is not supported"),
        ("--start-method clone", "--start-method: expected"),
        ("--rdzv-backend zookeeper", "--rdzv-backend zookeeper is not supported"),
        ("--rdzv-conf store_type=file", "store_type=file is not supported"),
        ("--rdzv-conf etcd_prefix=/a", "etcd_prefix=/a is not supported"),
        ("--rdzv-conf join_timeout=soon", "join_timeout: expected a number"),
        ("--rdzv-conf is_host", "expected KEY=VALUE"),
        ("--rdzv-endpoint 127.0.0.1:99999", "--rdzv-endpoint: expected"),
        ("--rdzv-endpoint http://127.0.0.1", "--rdzv-endpoint: expected"),
        ("--rdzv-id a/b", "--rdzv-id"),
        ("--nnodes 2 --node-rank 2", "--node-rank 2 is not below"),
        ("--nnodes 2 --standalone", "--standalone is for one node"),
        ("--nproc-per-node many", "--nproc-per-node: expected"),
        ("--nproc-per-node 65", "at most 64"),
        ("--nproc-per-node gpu", "cannot count the devices"),
        ("--local-addr 192.0.2.1", "--local-addr: 192.0.2.1 is no address of this machine"),
        ("--tee 4", "--tee: expected"),
        ("-r 0:1,", "--redirects: expected"),
        ("--local-ranks-filter a", "--local-ranks-filter: expected"),
        ("--duplicate-stdout-filters a", "needs a --tee"),
        ("--tee 1 --log-dir /dev/null", "need a real --log-dir"),
        ("--signals-to-handle SIGTERM,SIGKILL", "cannot handle SIGKILL"),
        ("-m --no-python", "--module does not go with"),
        ("--no-python", "is not a program that may be run"),
        ("--node 2", "unknown option --node"),
        ("--set epochs=1", "--set is for job files"),
        ("--device cuda", "--device is for job files"),
        ("--dry-run", "--dry-run is for job files"),
        ("missing.py", "cannot read the script missing.py"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(launch, tmp_path, words, cause):
    script = shutil.copyfile(SHOW, tmp_path / "show.py")
    (tmp_path / "torch.py").write_text("raise ImportError")
    assert cause in launch(*words.split(), script, expect=2).stderr
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize(
    "name", ["TORCHELASTIC_ENABLE_FILE_TIMER", "TORCHELASTIC_HEALTH_CHECK_PORT", "PET_NNODES"]
)
def test_so_are_variables(launch, name):
    assert name in launch(SHOW, expect=2, **{name: "x" if "PET" in name else 1}).stderr


def test_a_job_file_takes_only_the_options_that_can_apply(launch, job):
    assert "--tee is for scripts" in launch(job, "--tee", 3, expect=2).stderr
    launch(job, "--dry-run", "--standalone", PET_NPROC_PER_NODE="auto")
