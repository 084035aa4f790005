"""With transformers and Accelerate, which need a later PyTorch than the other tests do."""

import json
import os
import subprocess
from pathlib import Path

import accelerate
import elastic_train
import llama
import pytest
import torch
from llama import llama_job, loss_of
from toys import assert_same_bits, job_of, network, train, train_until

AGENT = Path(os.environ["ELASTIC_LIBRARY"]).parents[1] / "bin/elastic-agent"


def test_a_llama_with_dynamic_rope_has_the_same_bits_after_a_resume_and_on_two_workers():
    whole, rest = llama_job(work_dir="whole"), llama_job(work_dir="cut")
    rope, lengths = whole.parts[0].model.rotary_emb, set()
    rope.register_forward_hook(lambda *_: lengths.add(int(rope.max_seq_len_cached)))
    train(whole, loss_of)
    assert lengths == set(range(9, 25))

    train_until(llama_job(work_dir="cut"), 2, loss_of)
    train(rest, loss_of)
    assert_same_bits(rest.parts[0].state_dict(), whole.parts[0].state_dict())

    options = f"--in-place --nproc-per-node 2 --work-dir two --hang-timeout {llama.HANG_SECONDS}"
    subprocess.run([AGENT, *options.split(), llama.__file__], check=True)
    lines = [
        line for path in Path("two/events").iterdir() for line in path.read_text().splitlines()
    ]
    events = list(map(json.loads, lines))
    assert [event["world"] for event in events if event["event"] == "step"] == 8 * [2]
    assert not {"worker_exited", "corruption"} & {event["event"] for event in events}
    finished = llama_job(work_dir="weights", load="two")
    loop = iter(finished)
    next(loop)
    loop.close()
    assert_same_bits(finished.parts[0].state_dict(), whole.parts[0].state_dict())


def test_raising_the_epochs_does_not_silently_bend_a_schedule():
    train_until(llama_job(work_dir="work"), 2, loss_of)
    with pytest.raises(elastic_train.Error, match=r"schedule\.lr_lambda"):
        train(llama_job(3, work_dir="work"), loss_of)
    job = llama_job(3, work_dir="work", accept_changes=True)
    loop = iter(job)
    next(loop)
    loop.close()
    assert job.parts[1].param_groups[0]["lr"] == 0.01 * (10 / 11)


def test_accelerate_works_but_not_with_its_accumulation():
    def make(work_dir, steps=None):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        parts = model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2)
        if steps:
            accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=steps)
            parts = accelerator.prepare(*parts)
        return job_of(*parts, work_dir=work_dir)

    with pytest.raises(ValueError, match="remove the Accelerator's gradient_accumulation_steps=4"):
        train(make("work", 4))
    train_until(make("work", 1), 3)
    rest, plain = make("work", 1), make("plain")
    train(rest)
    train(plain)
    assert_same_bits(rest.parts[0].state_dict(), plain.parts[0].state_dict())
