"""The job, and its loop."""

import contextlib
import json
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import IterableDataset, default_collate

from . import _data, _guards, _launch, _memory, _numerics, _schedule, _settings
from . import _library as c
from ._evaluation import Evaluate, Evaluation, is_best_lowest
from ._feed import Feed
from ._gradients import Gradients
from ._loader import Loader, Source
from ._model import Parameters, name_parameters, unwrap, unwrap_accelerated
from ._recipe import Recipe
from ._replica import Replica
from ._session import Request, Session, choose_memory
from ._signals import discard_dead_output, leave_on_signal
from ._step import Step
from ._sums import Sums
from ._upload import Uploader
from ._weight import Number

StrPath = str | os.PathLike[str]


class Job:
    """Iterate over it, once, for the steps that are left to train.

    The loop ends when the job is finished and saved. A process that leaves before that, as on a
    signal, raises SystemExit(75), so code after the loop always sees the final weights.

    Args:
        model: seed torch before making it. Wrappers around it are looked through.
        optimizer, scheduler: one each, or a list. They are saved and sent to newcomers.
        dataset: anything with a length and an index. The job shuffles it for each epoch.
        global_batch: the samples of a step, whatever the number of ranks.
        micro_batch: the samples of a forward pass. Batch norm sees this many.
        epochs, max_steps: the job ends at whichever comes first; with neither, after one epoch.
            Raising them continues a finished job; a schedule that changes with them needs
            `accept_changes`.
        max_seconds: after so long, this run saves and raises SystemExit(75). 0 is never.
        shuffle: False keeps the data set's order.
        sample_weights: one for each sample. An epoch draws by them, with replacement.
        sample_lengths: one for each sample. Each step then has samples of like length.
        seed: of the order of samples, and of all that is drawn within the loop.
        drop_last: leave out an epoch's last step if it is short.
        collate_fn, num_workers: as DataLoader's.
        move_batches: put each batch on the model's device. Without it, that is left to the loop.
        metrics: the names that `Step.record` takes.
        test_dataset, evaluate: after each epoch, `evaluate` gets each micro-batch of the test set
            and returns a dict of its means. It may call `weigh`.
        evaluate_every_steps: evaluate this often too. 0 is never.
        best, best_is: which of those picks the best checkpoint, and whether it is best "lowest" or
            "highest". By default the first, and lowest if its name has loss, error or perplexity.
        after_evaluation: called on every rank with the overall means. It may change the state.
        extra: further state by name: dicts, or objects with state_dict and load_state_dict.
            It must change only after a commit, and alike on all ranks.
        settings: whatever else decides the result. Peers and checkpoints must agree on it, as
            they must on the script's arguments, the data, the optimizer and the schedule.
        ignored_arguments: shell patterns for arguments that may differ, such as "--tag". Paths,
            lengths and the usual options of a node always may.
        check_schedule: refuse a scheduler that would run out before the job's end, or that the
            optimizer has but the job was not given.
        skip_nonfinite: pass over up to this many steps in a row whose gradient is not finite, also
            when it is computed again. Their `commit` returns False.
        cross_check_every: in one step of this many, and in its first, each rank also computes a
            micro-batch of another, to find a faulty device. 0 is never.
        roll_back: when one is found, go back to a checkpoint from before the steps that it may have
            spoilt. Those steps then come again.
        sums_on_host: for a GPU that the library cannot use, sum on the CPU, which is far slower.
        work_dir: by default the agent's, or else runs/ and the script's name.
        save_every_steps, save_every_epochs, save_every_seconds: 0 is never; the end always is.
        keep: how many checkpoints; 0 keeps all. With `keep_best`, also the one that scored best.
        replicas: for nodes that share no disk, how many of them keep each shard.
        load, resume: a starting point for the weights, or for everything, used until the work
            folder has a checkpoint. `load` also takes PyTorch files, whose layers in
            `allow_mismatch` (shell patterns) may differ.
        accept_changes: go on with the script's settings where they differ from the checkpoint's.
        fresh: move the work folder's earlier run aside. An agent has an option for this.
    """

    evaluation: dict[str, float]
    """The last one that this process took part in."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | Sequence[Optimizer],
        scheduler: Any = None,
        *,
        dataset: Any,
        global_batch: int,
        micro_batch: int = 32,
        epochs: int | None = None,
        max_steps: int | None = None,
        max_seconds: float = 0,
        shuffle: bool = True,
        sample_weights: Any = None,
        sample_lengths: Any = None,
        seed: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        move_batches: bool = True,
        metrics: Sequence[str] = ("loss",),
        test_dataset: Any = None,
        evaluate: Evaluate | None = None,
        evaluate_every_steps: int = 0,
        after_evaluation: Callable[[dict[str, float]], object] | None = None,
        best: str | None = None,
        best_is: Literal["lowest", "highest"] | None = None,
        extra: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        ignored_arguments: Sequence[str] = (),
        check_schedule: bool = True,
        skip_nonfinite: int = 0,
        cross_check_every: int = 200,
        roll_back: bool = False,
        sums_on_host: bool = False,
        work_dir: StrPath | None = None,
        save_every_steps: int = 0,
        save_every_epochs: int = 0,
        save_every_seconds: float = 300,
        keep: int = 3,
        keep_best: bool = False,
        replicas: int = 0,
        load: StrPath | None = None,
        resume: StrPath | None = None,
        allow_mismatch: Sequence[str] = (),
        accept_changes: bool = False,
        fresh: bool = False,
    ) -> None:
        _launch.check(fresh)
        if (test_dataset is None) != (evaluate is None):
            raise ValueError("give both test_dataset and evaluate, or neither")
        if evaluate is None and (after_evaluation or keep_best or best or best_is):
            raise ValueError("after_evaluation, best and keep_best need a test_dataset")
        if evaluate is None and evaluate_every_steps:
            raise ValueError("evaluate_every_steps needs a test_dataset")
        if best_is not in (None, "lowest", "highest"):
            raise ValueError(f'best_is must be "lowest" or "highest", not {best_is!r}')
        self.evaluation = {}
        self._task: c.Task | None = None
        self._work_dir = work_dir
        self._model = unwrap(model)
        self._optimizers: dict[str, Optimizer] = {
            name: unwrap_accelerated(part, "optimizer")
            for name, part in _numbered("optimizer", optimizer).items()
        }
        self._parts = _name_parts(self._optimizers, scheduler, extra or {})
        self._schedulers = _find_schedulers(self._parts)
        self._checked_optimizers = self._optimizers if check_schedule else {}
        self._checked_schedulers = self._schedulers if check_schedule else {}
        self._source = Source(dataset, test_dataset, collate_fn or default_collate)
        self._loaders = _count("num_workers", num_workers)
        self._metrics = _listed(metrics)
        self._evaluate, self._after_evaluation = evaluate, after_evaluation
        self._consent = _launch.consent(accept_changes, _listed(allow_mismatch))
        self._best, self._best_is = best, best_is
        self._settings = _settings.plain(settings or {})
        self._fields: dict[str, Any] = {
            "fresh": fresh,
            "seed": _count("seed", seed),
            **_length_fields(epochs, max_steps),
            "max_seconds": max_seconds,
            "evaluate_every_steps": _count("evaluate_every_steps", evaluate_every_steps),
            "train_samples": _length("dataset", dataset),
            "test_samples": 0 if test_dataset is None else _length("test_dataset", test_dataset),
            "global_batch": _count("global_batch", global_batch, least=1),
            "micro_batch": _count("micro_batch", micro_batch, least=1),
            "smallest_micro_batch": 2 if _guards.batch_norms(self._model) else 1,
            "drop_last": drop_last,
            "skip_nonfinite": _count("skip_nonfinite", skip_nonfinite),
            "cross_check_every": _count("cross_check_every", cross_check_every) or c.NEVER,
            "roll_back": roll_back,
            "save_every_steps": _count("save_every_steps", save_every_steps),
            "save_every_epochs": _count("save_every_epochs", save_every_epochs),
            "save_every_seconds": save_every_seconds,
            "keep_checkpoints": _count("keep", keep),
            "keep_best": keep_best,
            "checkpoint_replicas": _count("replicas", replicas),
            "load_from": _encode(load),
            "resume_from": _encode(resume),
            "allow_mismatch": _encode(",".join(_listed(allow_mismatch))),
            "accept_changes": accept_changes,
            "arguments": c.strings(map(os.fsencode, _launch.arguments())),
            "ignored_arguments": c.strings(map(os.fsencode, _listed(ignored_arguments))),
            **_data.class_fields(dataset),
            **_data.order_fields(len(dataset), shuffle, sample_weights, sample_lengths),
        }
        self._device = _main_device(self._name_parameters().all())
        self._uploader = Uploader(self._device if move_batches else _memory.CPU)
        self._sums_on_host = sums_on_host
        self._fields["numerics"] = _numerics.pin(self._device, self._model).encode()
        self._fields["computes_on_gpu"] = self._device.type == "cuda"
        self._fields["fell_back_to_cpu"] = self._device.type == "cpu"
        if self._device.type == "cpu":
            _memory.keep_freed_pages()
        self._session: Session | None = None
        self._sums: Sums | None = None  # while the loop runs
        self._evaluation: Evaluation | None = None
        self._update: _guards.Update | None = None  # of the committed step
        self._dropped, self._empty = _guards.DroppedUpdates(), _guards.EmptySteps()
        self._hazards = _numerics.Hazards(self._device)
        self._may_update = self._has_trained = False

    @property
    def rank(self) -> int:
        """Of this process, in the present or the last step. It changes with the nodes."""
        return int(self._known_task().rank)

    @property
    def world(self) -> int:
        return max(int(self._known_task().world), 1)

    def _known_task(self) -> c.Task:
        if self._task is None:
            raise RuntimeError("there are no ranks before the loop; LOCAL_RANK is known throughout")
        return self._task

    def __iter__(self) -> Iterator[Step]:
        if self._session is not None:
            raise RuntimeError("a Job can be gone through only once")
        self._fields["work_dir"] = _encode(_launch.claim_work_dir(self._work_dir))
        _guards.check_script(self._checked_optimizers.values(), self._parts.values())
        _guards.check_schedule_length(self._checked_schedulers, self._whole_epochs())
        parameters = self._name_parameters()
        with contextlib.ExitStack() as stack:
            loader = stack.enter_context(contextlib.closing(Loader(self._source, self._loaders)))
            sums = Sums(self._model, parameters.all(), self._metrics)
            evaluation = self._try_evaluation(sums, loader)
            session = self._open(parameters, sums, evaluation, loader.fingerprints())
            self._session, self._sums = session, sums
            stack.callback(setattr, self, "_sums", None)
            feed = Feed(session, loader, self._device, self._uploader)
            stack.enter_context(leave_on_signal(feed.leave))
            stack.callback(session.close)
            stack.callback(sums.clear_gradients)
            stack.callback(sums.passes.undo)
            gradients = stack.enter_context(contextlib.closing(Gradients(sums.trained(), session)))
            for optimizer in self._optimizers.values():
                stack.enter_context(optimizer.register_step_pre_hook(self._check_update))
            while (task := self._next(session, sums)).kind in (c.TRAIN, c.EVALUATE):
                sums.clear_gradients()
                if task.kind == c.TRAIN:
                    yield from self._train(task, session, sums, gradients, feed)
                elif evaluation and (scores := evaluation.run(session, feed.batches(False))):
                    sums.watch_passes()
                    self._conclude_evaluation(task, session, scores)
        if task.kind == c.LEFT:
            raise SystemExit(c.EXIT_LEFT)

    def finish(self) -> None:
        """Ends the job early, in place of `break`. One rank's call ends it for all."""
        if self._session is None or not self._may_update:
            raise RuntimeError("finish() must follow a commit, or be called in after_evaluation")
        self._session.finish()
        if self._update:
            self._update.is_settled = True

    def weigh(self, weight: Number) -> None:
        """Within `evaluate`: as `Step.weigh`, for that micro-batch's scores."""
        if self._evaluation is None or self._evaluation.weigh is None:
            raise RuntimeError("job.weigh() is for `evaluate`; in training, call step.weigh()")
        self._evaluation.weigh(weight)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Marks long work of this rank alone, such as generating samples, which is then no hang.

        The other ranks wait for it. Afterwards, buffers with persistent=False are put back, as they
        are after a micro-batch.
        """
        if self._session is None or self._sums is None:
            yield
            return
        with self._sums.passes.aside(), self._session.busy():
            yield

    def _whole_epochs(self) -> int:
        """The fewest that the job will have."""
        samples, batch = self._fields["train_samples"], self._fields["global_batch"]
        limits = [self._fields["epochs"]] if self._fields["epochs"] else []
        if self._fields["max_steps"]:
            limits.append(self._fields["max_steps"] // math.ceil(samples / batch))
        return int(min(limits))

    def _name_parameters(self) -> Parameters:
        return name_parameters(self._model, self._optimizers.values(), self._parts.values())

    def _try_evaluation(self, sums: Sums, loader: Loader) -> Evaluation | None:
        """On the first micro-batch, and on the last if that is shorter."""
        if self._evaluate is None:
            return None
        size, count = self._fields["micro_batch"], self._fields["test_samples"]
        trials = [range(min(size, count)), range(max(count - count % size, size), count)]
        requests = (Request(False, 0, tuple(samples)) for samples in trials if samples)
        batches = (self._uploader.move(loader.get(request, ())) for request in requests)
        self._evaluation = Evaluation(self._model, sums, self._evaluate)
        self._evaluation.try_on(batches)
        return self._evaluation

    def _best_fields(self, scores: Sequence[str]) -> dict[str, Any]:
        name = self._best or scores[0]
        if name not in scores:
            raise ValueError(f"best is {name!r}, but evaluate returns {scores}")
        lowest = self._best_is == "lowest" if self._best_is else is_best_lowest(name)
        return {"best_metric": name.encode(), "best_is_lowest": lowest}

    def _open(
        self,
        parameters: Parameters,
        sums: Sums,
        evaluation: Evaluation | None,
        fingerprints: Mapping[str, str],
    ) -> Session:
        recipe = Recipe(self._optimizers, self._schedulers, parameters.names())
        replica = Replica(self._model, parameters, self._parts, recipe, self._consent, self._device)
        settings = self._settings | recipe.settings | fingerprints
        settings |= {name: type(part).__name__ for name, part in self._parts.items()}
        settings["model"] = _settings.of_model(self._model)
        settings["metrics"] = self._metrics
        settings["scores"] = evaluation.names if evaluation else []
        settings["trained tensors"] = sum(p.requires_grad for p in parameters.all().values())
        fields = self._fields | {"settings": json.dumps(settings).encode()}
        if evaluation:
            fields |= self._best_fields(evaluation.names)
        test_sums = evaluation.declared if evaluation else []
        memory = choose_memory(self._device, self._sums_on_host)
        return Session(replica, memory, sums.declared, test_sums, fields)

    def _next(self, session: Session, sums: Sums) -> c.Task:
        sums.passes.undo()
        self._may_update, self._update = False, None
        self._task = session.next()
        session.rewind = _guards.Untouched(sums, self._schedulers).rewind
        return self._task

    def _train(
        self, task: c.Task, session: Session, sums: Sums, gradients: Gradients, feed: Feed
    ) -> Iterator[Step]:
        layouts: list[object] = []

        def on_commit(step: Step) -> None:
            groups = [group for o in self._optimizers.values() for group in o.param_groups]
            rate = groups[0].get("lr") if groups else None
            session.report(step.metrics | ({} if rate is None else {"lr": float(rate)}))
            self._allow_update("step", step.number)
            self._update = _guards.Update(p for group in groups for p in group["params"])
            self._empty.note(step.number, sums.trained())
            layouts.append(self._layout())
            sums.watch_passes()

        if not self._has_trained:
            _guards.check_schedule_pace(self._checked_schedulers, task.step - 1, task.total_steps)
        step = Step(task, session, sums, gradients, self._batches(feed), on_commit)
        _numerics.seed("before", self._fields["seed"], task.step, device=self._device)
        sums.watch_passes()
        yield step
        if step.committed is None:
            raise RuntimeError(f"step {step.number} ended without commit()")
        if self._update is None:
            return
        if layouts[0] != self._layout():
            raise RuntimeError(
                "an update has changed requires_grad or the optimizer's groups, and a newcomer "
                "would not know; set requires_grad from step.number at the top of every step"
            )
        if self._update.was_dropped():
            session.rewind = _guards.refuse_to_rewind
            self._dropped.note(step.number, step.total)
        session.release_results()
        self._hazards.look()
        if not self._has_trained:
            _guards.check_schedule_pace(self._checked_schedulers, step.number, step.total)
            session.check_state()  # an optimizer makes its state at its first step
            self._has_trained = True

    def _batches(self, feed: Feed) -> Iterator[Any]:
        leftover = self._fields["train_samples"] % self._fields["global_batch"]
        if leftover == 1 and not self._fields["drop_last"] and not self._has_trained:
            batches = _guards.refuse_lone_sample(self._model, feed)
        else:
            batches = feed.batches(True)
        return _guards.refuse_steps_within(batches, self._schedulers)

    def _layout(self) -> object:
        groups = [group for o in self._optimizers.values() for group in o.param_groups]
        return [[parameter.requires_grad for parameter in group["params"]] for group in groups]

    def _conclude_evaluation(
        self, task: c.Task, session: Session, scores: dict[str, float]
    ) -> None:
        session.report(scores)
        self.evaluation = scores
        self._allow_update("evaluation", task.step)
        if self._after_evaluation:
            self._after_evaluation(dict(scores))

    def _allow_update(self, *occasion: object) -> None:
        """An update may draw random numbers too, and must get the same on every rank."""
        _numerics.seed(*occasion, self._fields["seed"], device=self._device)
        self._may_update = True
        discard_dead_output()

    def _check_update(self, *_: object) -> None:
        if not self._may_update:
            raise RuntimeError(
                "optimizer.step() may be called only if step.commit() returned True; the job "
                "accumulates the micro-batches' gradients by itself"
            )
        if self._update:
            self._update.is_settled = True


def _numbered(name: str, given: Any) -> dict[str, Any]:
    items = given if isinstance(given, Sequence) else [] if given is None else [given]
    return {f"{name}{index or ''}": item for index, item in enumerate(items)}


def _name_parts(
    optimizers: Mapping[str, Any], scheduler: Any, extra: Mapping[str, Any]
) -> dict[str, Any]:
    for name, optimizer in optimizers.items():
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{name} is a {type(optimizer).__name__}, not a torch.optim.Optimizer")
    parts = {**optimizers, **_numbered("scheduler", scheduler)}
    parts |= {f"extra/{name}": part for name, part in extra.items()}
    for name, part in parts.items():
        if not isinstance(part, dict) and not hasattr(part, "load_state_dict"):
            raise TypeError(
                f"{name} is a {type(part).__name__}, which cannot be restored in place; give a "
                "dict that holds it, or an object with state_dict and load_state_dict"
            )
    return parts


def _find_schedulers(parts: Mapping[str, Any]) -> dict[str, Any]:
    plain = {name: unwrap_accelerated(part, "scheduler") for name, part in parts.items()}
    return {
        name: part
        for name, part in plain.items()
        if isinstance(part, _schedule.Scheduler)
        or (name.startswith("scheduler") and _has_settings(part))
    }


def _has_settings(scheduler: Any) -> bool:
    return not isinstance(scheduler, dict) and isinstance(scheduler.state_dict(), Mapping)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _count(name: str, value: int, least: int = 0) -> int:
    if not hasattr(value, "__index__") or not least <= value < 2**63:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def _length_fields(epochs: int | None, max_steps: int | None) -> dict[str, int]:
    """For the library, 0 is no limit."""
    steps = 0 if max_steps is None else _count("max_steps", max_steps, least=1)
    usual = 0 if steps else 1
    return {
        "epochs": usual if epochs is None else _count("epochs", epochs, least=1),
        "max_steps": steps,
    }


def _length(name: str, dataset: Any) -> int:
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not is_indexed:
        raise TypeError(
            f"{name} is a {type(dataset).__name__}, but needs a length and an index, so that any "
            "rank can load any sample"
        )
    return _count(f"the length of {name}", len(dataset), least=1)


def _encode(text: StrPath | None) -> bytes | None:
    return os.fsencode(text) if text else None


def _main_device(parameters: Mapping[str, torch.Tensor]) -> torch.device:
    if not parameters:
        raise ValueError("the model has no parameters")
    devices = list(dict.fromkeys(parameter.device for parameter in parameters.values()))
    for device in devices:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"the model is on {device}; only cpu and cuda are supported")
    return next((device for device in devices if device.type == "cuda"), devices[0])
