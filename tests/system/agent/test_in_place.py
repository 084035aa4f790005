"""Programs that use libelastic, started as any other program is: here the toy worker."""

import pytest
from harness import TOY_BIN, Toy, assert_unbroken, exported, run


class ToyProgram(Toy):
    def __init__(self, folder):
        super().__init__(folder)
        self.wrapper, self.own_folder = ["--no-python"], self.work

    def words(self, options):
        command = [TOY_BIN / "elastic-train", self.job, "--work-dir", self.own_folder]
        return [*options, *self.wrapper, *command]


@pytest.fixture
def program(tmp_path):
    made = ToyProgram(tmp_path)
    yield made
    made.close()


def test_it_is_found_out_and_then_never_restarted(program):
    first, second = program.start_group(2, "--nodes", "2:4")
    assert "uses libelastic" in first.output
    starts = len(first.worker_pids)
    third = program.start("--nodes", "2:4")
    third.wait_training(3)
    second.kill_worker()
    second.wait_until(lambda: second.events("restored", source="peer"), "its new worker")
    second.kill()
    first.wait_training(2)
    assert len(first.worker_pids) == starts
    assert_unbroken(third)
    program.check_against_reference()


def test_a_latecomer_to_a_finished_job_waits_for_nobody(program):
    program.configure(epochs=1)
    for node in [program.start("--nodes", 2) for _ in range(2)]:
        node.wait_exit()
    late = program.start("--nodes", 2)
    late.wait_exit()
    assert "had already finished" in late.output


def test_the_agents_options_reach_the_library(program, tmp_path):
    program.configure(epochs=2)
    program.own_folder = tmp_path / "overruled"
    program.start("--resume", program.reference(1)).wait_exit()
    assert program.nodes[0].events("step")[0]["step"] == 51
    assert not program.own_folder.exists()
    program.check_results(2)
    weights = exported(program.work)
    program.start("--fresh").wait_exit()
    assert program.nodes[1].events("step")[0]["step"] == 1
    assert exported(program.work) == weights


def test_a_program_and_its_agent_may_not_differ_on_the_folder_unasked(program, tmp_path):
    words = ("--no-python", TOY_BIN / "elastic-train", program.job, "--work-dir", program.work)
    result = run("elastic-agent", *words, cwd=tmp_path, expect=2)
    assert "give the agent a --work-dir" in result.stderr


def test_what_follows_the_job_has_its_time_and_its_exit_code(program, tmp_path, etcd):
    etcd.start_empty()
    program.configure(epochs=1)
    go = tmp_path / "go"
    script = f'"$@" && until [ -e {go} ]; do sleep 0.01; done; exit 5'
    program.wrapper += ["sh", "-c", script, "sh"]
    node = program.start("--grace", 0, "--etcd", etcd.url)
    node.wait_event("finished")
    # Or the next job under that id would be taken for one that uses the library.
    node.wait_until(lambda: "/nodes/" not in " ".join(etcd.keys()), "its key to go")
    go.touch()
    node.wait_exit(1)
    assert "finished and saved, but worker 0 then exited with code 5" in node.output


@pytest.mark.parametrize(("command", "code"), [("true", 2), ("false", 1)])
def test_a_plain_program_cannot_take_the_librarys_options(program, command, code):
    program.wrapper += [command]
    node = program.start("--load", "weights.pt", "--max-restarts", 0)
    node.wait_exit(code)
    assert "given no RANK, because of --load" in node.output
