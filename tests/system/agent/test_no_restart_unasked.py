"""Nothing takes a job back to step 0, or sets a stopped one going, unless somebody asks."""

import shutil
import signal
import stat

import pytest
from harness import Etcd, checkpoints, run

REQUEUED = {"SLURM_JOB_ID": 7, "SLURM_RESTART_COUNT": 1}
SUPERVISORS = [REQUEUED, {"INVOCATION_ID": "1f"}, {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}]


def train_a_little(toy, *options, until=signal.SIGTERM, **variables):
    """Returns the first step and the last."""
    node = toy.start(*options, **variables)
    node.wait_event("step")
    node.signal(until)
    node.wait_exit(75)
    return node.events("step")[0]["step"], node.step


def refusal(toy, *options, **variables):
    node = toy.start(*options, **variables)
    node.wait_exit(2)
    assert not node.events("step")
    return node.output


@pytest.fixture
def where(etcd):
    etcd.start_empty()
    return "--etcd", etcd.url, "--job-id", "job"


@pytest.mark.parametrize("restart", SUPERVISORS, ids=["slurm", "systemd", "kubernetes"])
def test_a_restarted_fresh_goes_on_with_its_own_run(toy, where, restart):
    first_start = {**restart, "SLURM_RESTART_COUNT": 0}
    _, last = train_a_little(toy, *where, "--fresh", **first_start)
    assert train_a_little(toy, *where, "--fresh", **restart)[0] == last + 1
    assert not (toy.work / "earlier").exists()


def test_a_supervised_fresh_leaves_other_runs_alone(toy, where):
    train_a_little(toy, *where)
    for restart in SUPERVISORS:
        assert "may be a restart" in refusal(toy, *where, "--fresh", **restart)
    assert not (toy.work / "earlier").exists()
    assert train_a_little(toy, *where, "--fresh", SLURM_JOB_ID=8, INVOCATION_ID="1f")[0] == 1


def test_a_containers_restart_does_not_start_a_finished_run_over(toy, where):
    toy.configure(epochs=1)
    container = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    toy.start(*where, "--fresh", prefix=container).wait_exit()
    assert "under a container engine" in refusal(toy, *where, "--fresh", prefix=container)
    assert not (toy.work / "earlier").exists()


def test_fresh_after_a_preemption_is_refused_but_not_after_ctrl_c(toy, where):
    train_a_little(toy, *where, "--fresh", until=signal.SIGINT)
    assert train_a_little(toy, *where, "--fresh")[0] == 1
    assert "was cut off" in refusal(toy, *where, "--fresh")
    shutil.rmtree(toy.work / ".locks/fresh")
    assert train_a_little(toy, *where, "--fresh")[0] == 1
    assert len(list((toy.work / "earlier").iterdir())) == 2


def test_a_visitor_does_not_make_a_restart_look_like_a_request(toy, where):
    options = (*where, "--nodes", "1:2", "--fresh")
    (member,) = toy.start_group(1, *options)
    own_job, toy.job = toy.job, shutil.copy(toy.job, toy.folder / "other.json")
    assert "differs from the running job" in refusal(toy, *where, "--nodes", "1:3", "--fresh")
    toy.job = own_job
    visitor = toy.start(*where, "--nodes", "1:2")
    visitor.wait_training(2)
    for node, number in [(visitor, signal.SIGINT), (member, signal.SIGTERM)]:
        node.signal(number)
        node.wait_exit(75)
    assert "was cut off" in refusal(toy, *options)
    assert not (toy.work / "earlier").exists()


def test_etcd_remembers_the_first_run_of_a_script_with_no_job_id(toy, etcd):
    etcd.start_empty()
    toy.work = toy.folder / "runs/elastic-train"
    agent = [toy.programs / "elastic-agent", "--etcd", etcd.url, "--node-id", "n"]
    program = ["--no-python", toy.programs / "elastic-train", toy.job, "--work-dir", toy.work]
    command = ["env", "-C", toy.folder, *agent, *program]
    first = toy.run(command, "n")
    first.wait_event("step")
    run("elastic-ctl", "stop", "--work-dir", toy.work)
    first.wait_exit(3)
    assert len(first.worker_pids) == 1
    assert "/nodes/" not in " ".join(etcd.keys())
    toy.run(command, "n").wait_exit(3)
    run("elastic-ctl", "resume", "--work-dir", toy.work)
    shutil.rmtree(toy.work)
    emptied = toy.run(command, "n")
    emptied.wait_exit(2)
    assert "this job had saved step" in emptied.output


def test_a_requeued_trainer_without_an_agent_does_not_start_over(tmp_path, job):
    words = (job, "--work-dir", tmp_path, "--fresh", "--set", "data.train_limit=66")
    run("elastic-train", *words, SLURM_JOB_ID=7)
    assert "already finished" in run("elastic-train", *words, **REQUEUED).stderr
    assert "may be a restart" in run("elastic-train", *words, expect=2, INVOCATION_ID="1f").stderr
    assert not (tmp_path / "earlier").exists()


@pytest.mark.slow
def test_fresh_moves_nothing_beside_a_live_node_whose_lock_it_cannot_see(toy, where):
    toy.configure(epochs=1_000_000, every_steps=10, micro_seconds=0.02)
    (member,) = toy.start_group(1, *where, "--nodes", "1:2")
    member.wait_event("checkpoint")
    (toy.work / ".locks/live").rename(toy.work / ".locks/live-on-another-machine")
    late = toy.start(*where, "--nodes", "1:2", "--fresh")
    late.wait_training(2)
    assert "--fresh moves nothing" in late.output
    assert not (toy.work / "earlier").exists()


def test_an_empty_disk_is_refused_while_etcd_remembers_a_checkpoint(toy, where, tmp_path):
    _, last = train_a_little(toy, *where)
    unmounted = toy.work.rename(tmp_path / "unmounted")
    assert f"step {last}" in refusal(toy, *where)
    assert "may be a restart" in refusal(toy, *where, "--fresh", **REQUEUED)
    shutil.rmtree(toy.work)
    unmounted.rename(toy.work)
    assert train_a_little(toy, *where)[0] == last + 1
    shutil.rmtree(toy.work)
    assert train_a_little(toy, *where, "--fresh")[0] == 1
    shutil.rmtree(toy.work)
    assert "may be a restart" in refusal(toy, *where, "--fresh")


def test_a_stop_outlasts_etcd(toy, etcd, where):
    (node,) = toy.start_group(1, *where)
    run("elastic-ctl", "stop", *where)
    node.wait_exit(3)
    saved = checkpoints(toy.work)
    etcd.kill()
    etcd.start_empty()
    toy.start(*where).wait_exit(3)
    assert checkpoints(toy.work) == saved
    assert "may run again" in run("elastic-ctl", "resume", *where).stdout
    assert train_a_little(toy, *where)[0] == node.step + 1
    etcd.kill()
    etcd.start_empty()
    train_a_little(toy, *where)


def test_two_etcds_cannot_share_a_work_folder(toy, where, tmp_path):
    toy.configure(epochs=1_000_000, micro_seconds=0.02)
    (member,) = toy.start_group(1, *where, "--nodes", "1:2")
    (tmp_path / "twin").mkdir()
    twin = Etcd(tmp_path / "twin")
    twin.start_empty()
    try:
        options = ("--etcd", twin.url, "--job-id", "job", "--nodes", "1:2")
        assert "is in use by job job" in refusal(toy, *options)
    finally:
        twin.kill()
    member.wait_training(1)


@pytest.mark.slow
def test_a_stale_lock_is_waited_for(toy, etcd, where):
    """As after Slurm's requeue: a new etcd at the old address, and a machine that has frozen."""
    (frozen,) = toy.start_group(1, *where)
    frozen.signal_all(signal.SIGSTOP)
    etcd.kill()
    etcd.start_empty()
    node = toy.start(*where)
    node.wait_output("waiting for the work folder")
    assert not node.worker_pids
    frozen.kill()
    node.wait_training(1)


def test_a_new_work_folder_is_private_and_a_given_one_keeps_its_mode(toy):
    made = toy.reference(1)
    assert stat.S_IMODE(made.stat().st_mode) == 0o700
    made.chmod(0o750)
    assert stat.S_IMODE(toy.reference(1).stat().st_mode) == 0o750


def test_a_save_that_outlasts_the_grace_time_is_pointed_out(toy):
    toy.configure(epochs=1_000_000, every_steps=10)
    (node,) = toy.start_group(1, "--grace", 0)
    node.wait_output("Steps are lost at a preemption unless --grace")


def test_a_work_folder_on_a_containers_own_layer_is_pointed_out(toy, tmp_path):
    layers = [tmp_path / name for name in ("lower", "upper", "scratch", "root")]
    for layer in layers:
        layer.mkdir()
    mount = 'mount -t overlay -o "lowerdir=$1,upperdir=$2,workdir=$3" none "$4" && shift 4'
    unshare = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    container = [*unshare, "sh", "-c", f'{mount} && exec "$@"', "sh", *layers]
    toy.configure(epochs=1)
    toy.work = tmp_path / "root/work"
    on_layer = toy.start(prefix=container)
    on_layer.wait_exit()
    assert "is on no volume" in on_layer.output
