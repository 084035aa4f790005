"""What ordinary scripts do, and must be able to go on doing."""

import copy
import dataclasses
import random

import elastic_train
import numpy
import pytest
import torch
from elastic_train import _launch, _library
from elastic_train._upload import Uploader
from torch import nn
from toys import assert_same_bits, job_of, network, squared_error, train, train_until


def test_an_average_that_began_as_a_state_dict_survives_a_resume():
    def make(work_dir):
        model = network()
        average = copy.deepcopy(model.state_dict())

        def update(_step):
            for name, value in average.items():
                value.lerp_(model.state_dict()[name], 0.1)

        return job_of(model, work_dir=work_dir, extra={"average": average}), update, average

    whole, cut, rest = make("whole"), make("cut"), make("cut")
    train(whole[0], after=whole[1])
    train_until(cut[0], 3, after=cut[1])
    train(rest[0], after=rest[1])
    assert_same_bits(dict(rest[2].items()), dict(whole[2].items()))


def test_a_gradient_that_the_optimizer_keeps_is_not_overwritten(device):
    model = network().to(device)
    job, weight, copies = job_of(model), model[0].weight, []

    def keep(_step):
        job.parts[1].state[weight].setdefault("kept", []).append(weight.grad.detach())
        copies.append(weight.grad.clone())

    train(job, after=keep)
    assert_same_bits(job.parts[1].state[weight]["kept"], copies)


def test_the_generators_differ():
    def loss_of(model, batch):
        assert random.random() != numpy.random.rand()
        return squared_error(model, batch)

    assert train(job_of(network()), loss_of)


def test_a_schedule_may_set_a_buffer_or_freeze_at_the_top_of_a_step():
    model = network()
    model.register_buffer("temperature", torch.ones(()))
    for step in job_of(model):
        model.temperature.fill_(step.number)
        model[0].requires_grad_(step.number < 3)
        for batch in step:
            assert model.temperature == step.number
            squared_error(model, batch).backward()
        assert step.commit()
        assert (model[0].weight.grad is None) == (step.number >= 3)
        model.zero_grad()


@pytest.mark.parametrize("change", ["freeze", "add a group"])
def test_what_a_newcomer_could_not_know_is_refused(change):
    model = network()
    optimizer = torch.optim.SGD(model[0].parameters())

    def update(_step):
        if change == "freeze":
            model[0].requires_grad_(False)
        else:
            optimizer.add_param_group({"params": model[2].parameters()})

    with pytest.raises(RuntimeError, match="a newcomer would not know"):
        train(job_of(model, optimizer), after=update)


def test_a_group_that_the_script_holds_stays_the_optimizers():
    train_until(job_of(network()), 2)
    job = job_of(network())
    group = job.parts[1].param_groups[0]
    train(job)
    assert job.parts[1].param_groups[0] is group


def test_batches_that_know_how_to_move_do_so_themselves():
    holder = dataclasses.make_dataclass("Holder", ["packed", "labels"])
    batch = holder(nn.utils.rnn.pack_sequence([torch.ones(2, 1)]), [torch.ones(1)])
    moved = Uploader(torch.device("meta")).move(batch)
    assert moved.packed.data.is_meta
    assert moved.labels[0].is_meta
    assert not moved.packed.batch_sizes.is_meta


def test_the_library_hears_of_busy_work_also_when_that_fails(monkeypatch):
    heard = []
    monkeypatch.setattr(_library.load(), "elastic_busy", lambda _, busy: heard.append(busy))

    def fail(_step):
        with job.busy():
            assert heard == [True]
            raise OSError

    job = job_of(network())
    with pytest.raises(OSError, match=r"^$"):
        train(job, after=fail)
    assert heard == [True, False]


def test_there_is_no_rank_before_the_loop():
    with pytest.raises(RuntimeError, match="no ranks before the loop"):
        assert job_of(network()).rank


def test_a_second_job_does_not_take_the_first_ones_result(monkeypatch):
    monkeypatch.setattr(_launch, "_folders_used", set())
    train(job_of(network(), work_dir=None))
    with pytest.raises(RuntimeError, match="give each a work_dir"):
        train(job_of(network(), work_dir=None))


def test_the_way_to_start_over_is_named_and_works():
    train(job_of(network()))
    with pytest.raises(elastic_train.Error, match="add fresh=True or give another work_dir"):
        train(job_of(network(), seed=1))
    assert len(train(job_of(network(), seed=1, fresh=True))) == 6


def test_refusals_of_the_work_folder_name_the_jobs_arguments(monkeypatch):
    def start_another(*_):
        with pytest.raises(elastic_train.Error, match=r"in use .* give another work_dir$"):
            train(job_of(network()))

    assert train(job_of(network()), after=start_another)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(elastic_train.Error, match=r"leave out fresh=True; .* another work_dir\.$"):
        train(job_of(network(), fresh=True))


def test_the_wrong_launcher_and_a_process_group_are_refused(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match="start it with elastic-agent"):
        job_of(network())
    monkeypatch.setenv("ELASTIC_AGENT_FD", "-1")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        with pytest.raises(RuntimeError, match="remove init_process_group"):
            job_of(network())
    finally:
        torch.distributed.destroy_process_group()
