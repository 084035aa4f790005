"""With transformers and Accelerate, which need a later PyTorch than the other tests do."""

import contextlib
import random

import accelerate
import elastic_train
import pytest
import torch
from toys import assert_same_bits, job_of, network, train, train_until
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup


def llama_job(epochs=2, order=0, **options):
    """A stock Llama whose inputs outgrow max_position_embeddings, so its RoPE rescales itself."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig(
        **sizes,
        num_attention_heads=2,
        max_position_embeddings=8,
        rope_scaling={"rope_type": "dynamic", "factor": 2.0},
        tie_word_embeddings=True,
    )
    model = LlamaForCausalLM(config)
    texts = [torch.randint(32, (9 + index,)) for index in range(16)]
    parameters = list(model.parameters())
    random.Random(order).shuffle(parameters)
    optimizer = torch.optim.AdamW(parameters, 0.01)
    scheduler = get_linear_schedule_with_warmup(optimizer, 1, 4 * epochs)
    job = elastic_train.Job(
        model,
        optimizer,
        scheduler,
        dataset=texts,
        global_batch=4,
        micro_batch=1,
        epochs=epochs,
        test_dataset=texts[-3:],
        evaluate=lambda batch: {"loss": loss_of(model, batch)},
        **options,
    )
    job.parts = model, optimizer, scheduler
    return job


def loss_of(model, tokens):
    return model(tokens, labels=tokens).loss


def test_a_llama_with_dynamic_rope_keeps_its_bits_whatever_its_process_computed_before():
    whole, rest = llama_job(work_dir="whole"), llama_job(order=1, work_dir="cut")
    rope, found, left = whole.parts[0].model.rotary_emb, set(), set()
    rope.register_forward_pre_hook(lambda *_: found.add(int(rope.max_seq_len_cached)))
    rope.register_forward_hook(lambda *_: left.add(int(rope.max_seq_len_cached)))
    train(whole, loss_of)
    assert (found, left) == ({8}, set(range(9, 25)))

    def generate(step):
        with rest.busy() if step.number % 2 else contextlib.nullcontext():
            rest.parts[0].generate(torch.ones(1, 30, dtype=torch.long), max_new_tokens=2)

    train_until(llama_job(work_dir="cut"), 2, loss_of)
    train(rest, loss_of, generate)
    assert_same_bits(rest.parts[0].state_dict(), whole.parts[0].state_dict())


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
