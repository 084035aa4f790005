"""elastic.h in ctypes. The header says what everything means."""

import functools
import os
from collections.abc import Iterable
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

OK, INVALID, NOMEM, IO = range(4)
HOST, CUDA = range(2)
MODEL, OPTIMIZER = range(2)
MEAN, METRIC_MEAN, SAMPLE_MEAN = 0, 2, 4
FINISHED, LEFT, TRAIN, EVALUATE = range(4)
MAX_DIMS = 8
RESULT_PADDING = 4096
EXIT_LEFT = 75
NEVER = 2**64 - 1
MESSAGE_BYTES = 2048


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Error(Structure):
    _fields_ = (("status", c_int), ("message", c_char * MESSAGE_BYTES))


class Tensor(Structure):
    _fields_ = (
        *_fields(c_char_p, "name dtype"),
        *_fields(c_int, "role memory"),
        ("dims", c_size_t),
        ("shape", c_uint64 * MAX_DIMS),
        ("data", c_void_p),
    )


class State(Structure):
    _fields_ = (
        ("tensors", POINTER(Tensor)),
        ("tensor_count", c_size_t),
        ("blob", c_void_p),
        ("blob_bytes", c_size_t),
        ("changed_settings", c_char_p),
    )


class Span(Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("memory", c_int))


Describe = CFUNCTYPE(c_int, c_void_p, POINTER(State), POINTER(Error))
Adopt = CFUNCTYPE(c_int, c_void_p, POINTER(State), c_bool, POINTER(Error))
Place = CFUNCTYPE(c_int, c_void_p, POINTER(Tensor), POINTER(Error))
ListBytes = CFUNCTYPE(c_int, c_void_p, POINTER(POINTER(Span)), POINTER(c_size_t), POINTER(Error))
MakeRoom = CFUNCTYPE(None, c_void_p)


class Callbacks(Structure):
    _fields_ = (("describe", Describe), ("adopt", Adopt), ("user", c_void_p))


class Sum(Structure):
    _fields_ = (("name", c_char_p), ("count", c_size_t), ("reduction", c_int))


class OptionNames(Structure):
    _fields_ = (*_fields(c_char_p, "work_dir fresh accept_changes allow_mismatch"),)


class Config(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("work_dir", c_char_p),
        ("callbacks", Callbacks),
        ("memory", c_int),
        *_fields(c_char_p, "settings numerics"),
        *_fields(c_uint64, "seed epochs train_samples test_samples"),
        *_fields(c_uint64, "global_batch micro_batch smallest_micro_batch"),
        ("drop_last", c_bool),
        ("train_sums", POINTER(Sum)),
        ("train_sum_count", c_size_t),
        ("test_sums", POINTER(Sum)),
        ("test_sum_count", c_size_t),
        *_fields(c_uint64, "save_every_steps save_every_epochs"),
        ("save_every_seconds", c_double),
        ("keep_checkpoints", c_uint64),
        *_fields(c_char_p, "resume_from load_from"),
        *_fields(c_bool, "accept_changes fresh evaluate_only"),
        ("cuda_device", c_int),
        ("cuda_stream", c_void_p),
        ("checkpoint_replicas", c_uint64),
        *_fields(c_char_p, "start_key head allow_mismatch"),
        ("has_epochs_done", c_bool),
        ("epochs_done", c_uint64),
        *_fields(c_bool, "start_from_best keep_best parameter_server keep_history renew_head"),
        ("results", c_void_p),
        *_fields(POINTER(c_char_p), "arguments ignored_arguments"),
        ("best_metric", c_char_p),
        ("best_is_lowest", c_bool),
        ("class_names", POINTER(c_char_p)),
        ("class_count", c_size_t),
        *_fields(c_bool, "computes_on_gpu fell_back_to_cpu"),
        ("optimizer_state", c_char_p),
        ("option_names", OptionNames),
        *_fields(c_uint64, "skip_nonfinite cross_check_every"),
        ("roll_back", c_bool),
        ("place", Place),
        ("list_bytes", ListBytes),
        ("make_room", MakeRoom),
        *_fields(c_uint64, "max_steps evaluate_every_steps"),
        ("max_seconds", c_double),
        ("in_order", c_bool),
        ("sample_weights", POINTER(c_double)),
        ("sample_lengths", POINTER(c_uint32)),
    )


class Task(Structure):
    _fields_ = (
        ("kind", c_int),
        *_fields(c_uint64, "step total_steps epoch step_in_epoch steps_per_epoch samples"),
        *_fields(c_uint64, "nodes world rank local_rank"),
    )


class Micro(Structure):
    _fields_ = (*_fields(c_uint64, "index first samples seed"),)


class Foreseen(Structure):
    _fields_ = (("kind", c_int), ("micro", Micro))


class Addend(Structure):
    _fields_ = (("sum", c_size_t), ("values", c_void_p))


class Metric(Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


_JOB, _ERROR = c_void_p, POINTER(Error)
_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "open": (c_int, POINTER(Config), POINTER(_JOB), _ERROR),
    "close": (None, _JOB),
    "next": (c_int, _JOB, POINTER(Task), _ERROR),
    "take": (c_bool, _JOB, POINTER(Micro)),
    "sample": (c_uint64, _JOB, POINTER(Micro), c_uint64),
    "add_all": (None, _JOB, POINTER(Micro), POINTER(Addend), c_size_t),
    "weigh": (None, _JOB, POINTER(Micro), c_double),
    "is_repeat": (c_bool, _JOB, POINTER(Micro)),
    "is_overlapped": (c_bool, _JOB, POINTER(Micro)),
    "retract": (None, _JOB, c_size_t, c_void_p),
    "foresee": (c_bool, _JOB, c_uint64, POINTER(Foreseen), POINTER(c_uint64)),
    "commit": (c_int, _JOB, POINTER(c_bool), _ERROR),
    "skipped": (c_bool, _JOB),
    "report": (c_int, _JOB, POINTER(Metric), c_size_t, _ERROR),
    "finish": (None, _JOB),
    "busy": (None, _JOB, c_bool),
    "leave": (None, _JOB),
    "has_cuda": (c_bool, _ERROR),
    "fail": (c_int, _ERROR),
}


def strings(texts: Iterable[bytes]) -> Any:
    """A list that ends in NULL."""
    items = [*texts, None]
    return (c_char_p * len(items))(*items)


@functools.cache
def load() -> CDLL:
    """The library that $ELASTIC_LIBRARY names, or else the package's own, or else the system's."""
    # An installation has a link here, and the library looks for its CUDA modules beside itself.
    own = Path(__file__).with_name("libelastic.so").resolve()
    name = os.environ.get("ELASTIC_LIBRARY") or (str(own) if own.exists() else "libelastic.so.0")
    try:
        library = CDLL(name)
        for short_name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(library, f"elastic_{short_name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as cause:
        raise ImportError(
            f"elastic_train cannot use {name}: {cause}. Install the package with `pip install .` "
            "from a clone, or set ELASTIC_LIBRARY to a libelastic of the same release."
        ) from cause
    return library
