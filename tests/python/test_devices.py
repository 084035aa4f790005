"""What the package does for a GPU, as far as that shows without one. "meta" stands for the GPU."""

import contextlib
from concurrent.futures import wait

import elastic_train
import pytest
import torch
from elastic_train import _numerics
from elastic_train._session import choose_memory
from elastic_train._tree import Packer, Unpacker
from elastic_train._upload import Uploader, _pinned
from toys import assert_same_bits, job_of, network, squared_error, train

META = torch.device("meta")


def test_sums_of_a_model_on_a_gpu_go_to_the_host_only_if_asked(monkeypatch):
    monkeypatch.setenv("ELASTIC_MODULE_PATH", "/nowhere")
    gpu = torch.device("cuda", 0)
    with pytest.raises(elastic_train.Error, match=r"/nowhere/cuda-sums.*sums_on_host") as refusal:
        choose_memory(gpu, sums_on_host=False)
    assert refusal.value.code == 2
    assert choose_memory(gpu, sums_on_host=True).type == "cpu"


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_tensor_that_a_newcomer_lacks_goes_to_the_kind_of_device_that_it_was_on(is_kept):
    state = {"queue": torch.ones(2, device=META), "counts": torch.ones(2)}
    packer = Packer({}, lazy=("extra/",))
    packed = packer.pack(state, "extra")
    arrived = {name: torch.ones(2) for name in packer.tensors}
    keep = (lambda name, _: arrived[name]) if is_kept else None
    for device in (META, torch.device("cpu")):
        unpacked = Unpacker(arrived, device, keep).unpack(packed, {})
        assert (unpacked["queue"].device, unpacked["counts"].device.type) == (device, "cpu")


def test_the_kind_of_device_is_noted_for_an_optimizers_options_and_a_modules_extra_state():
    class Masking(torch.nn.Identity):
        state = None

        def get_extra_state(self):
            return self.state

    masking = Masking()
    job = job_of(network(masking))
    with contextlib.closing(iter(job)) as steps:
        next(steps)
        group = job.parts[1].param_groups[0]
        masking.state, group["norm"] = [torch.ones(2, device=META)], torch.ones(2, device=META)
        blob = job._session._replica.describe(copy_buffers=False).blob
        masking.state = group["norm"] = None
    assert blob.count(b'"meta"') == 2


@pytest.mark.parametrize(
    "view",
    [lambda t: t[0].expand(3, 4), lambda t: t[:, :-1], lambda t: t.T, lambda t: t[:0]],
    ids=["expanded", "sliced", "transposed", "empty"],
)
def test_any_view_is_pinned_in_the_layout_that_it_will_have_on_the_gpu(monkeypatch, view):
    def as_pytorch_pins(tensor):
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    monkeypatch.setattr(torch.Tensor, "pin_memory", as_pytorch_pins)
    tensor = view(torch.arange(12).view(3, 4))
    assert torch.equal(_pinned(tensor), tensor)
    assert _pinned(tensor).stride() == tensor.to(META).stride()
    assert _pinned(tensor.to_sparse()) is None


def test_a_script_whose_gradients_never_arrive_is_stopped():
    def replay(model, batch):
        """As a CUDA graph does: it computes them, and sets no .grad."""
        torch.autograd.grad(squared_error(model, batch), list(model.parameters()))
        return torch.zeros((), requires_grad=True)

    with pytest.raises(elastic_train.Error, match=r"no parameter got a gradient.*step 10,"):
        train(job_of(network(), epochs=5), replay)


def test_steps_without_a_gradient_are_allowed_now_and_then():
    job = job_of(network(), epochs=8)
    model, optimizer, _ = job.parts
    for step in job:
        for batch in step:
            if step.number % 10 == 0:
                squared_error(model, batch).backward()
        if step.commit():
            optimizer.step()
    assert step.number == 24


def test_a_steps_first_batch_is_uploaded_before_the_last_commit(monkeypatch):
    events, start, peek = [], Uploader.start, elastic_train._loader.Loader.peek

    def patient_peek(loader, request):
        wait(loader._pending.values())
        return peek(loader, request)

    monkeypatch.setattr(elastic_train._loader.Loader, "peek", patient_peek)
    monkeypatch.setattr(Uploader, "start", lambda *given: events.append("u") or start(*given))
    ahead, plain = (
        job_of(network(), num_workers=1, epochs=1),
        job_of(network(), epochs=1, work_dir="b"),
    )
    train(ahead, after=lambda _: events.append("."))
    assert "".join(events) == "uuuu.uuu.u."  # steps of 3, 3 and 2 micro-batches
    train(plain)
    assert_same_bits(ahead.parts[0].state_dict(), plain.parts[0].state_dict())


def test_a_batch_that_moves_itself_is_told_not_to_block_if_it_can_be():
    class Encoding:
        def to(self, device, *, non_blocking=False):
            return device, non_blocking

    class Graph:
        def to(self, device):
            return device

    assert Uploader(META).move([Encoding(), Graph()]) == [(META, True), META]


def test_the_tf32_switches_are_part_of_the_numerics():
    assert _numerics.tf32_uses() == "conv+rnn"
    torch.set_float32_matmul_precision("high")
    try:
        assert _numerics.tf32_uses() == "matmul+conv+rnn"
        with torch.backends.cudnn.flags(allow_tf32=False):
            assert _numerics.tf32_uses() == "matmul"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_failed_allocation_on_the_gpu_is_a_warning(monkeypatch):
    stats = {"num_ooms": 0}
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda _: stats)
    hazards = _numerics.Hazards(torch.device("cuda", 0))
    hazards.look()
    stats["num_ooms"] = 1
    with pytest.warns(UserWarning, match="cuDNN then takes another algorithm"):  # noqa: PT031
        for _ in range(100):
            hazards.look()
