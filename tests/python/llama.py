"""A stock Llama whose inputs outgrow max_position_embeddings, so that its RoPE rescales itself.

As a script it trains that model. Each worker lists the parameters in another order, and rank 0 once
generates text by itself for longer than HANG_SECONDS.
"""

import os
import random
import time

import elastic_train
import torch
from toys import train
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup

HANG_SECONDS = 4


def llama_job(epochs=2, **options):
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
    random.Random(os.environ.get("LOCAL_RANK", "alone")).shuffle(parameters)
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


def main():
    job = llama_job()

    def generate(step):
        if step.number == 3 and job.rank == 0:
            with job.busy():
                job.parts[0].generate(torch.ones(1, 30, dtype=torch.long), max_new_tokens=2)
                time.sleep(1.5 * HANG_SECONDS)

    train(job, loss_of, generate)


if __name__ == "__main__":
    main()
