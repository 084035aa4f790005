"""How this process was started, and what a Job may therefore do."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

_folders_used: set[Path | None] = set()  # that a script did not name itself


def has_agent() -> bool:
    return "ELASTIC_AGENT_FD" in os.environ


def check(fresh: bool) -> None:
    if has_agent() and fresh:
        raise ValueError(
            "fresh=True would also strike each restarted worker; give the agent --fresh"
        )
    if has_agent() and "RANK" in os.environ and dist.is_available() and dist.is_initialized():
        raise RuntimeError(
            "remove init_process_group, and with it DistributedDataParallel: a worker that joins "
            "later has no RANK, as the others do not start again"
        )
    by_torchrun = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if by_torchrun and not has_agent():
        raise RuntimeError(
            "under torchrun each rank would train alone; start it with elastic-agent"
        )


class Consent(NamedTuple):
    """What the user lets differ between the script and a saved state."""

    changes: bool
    mismatches: Sequence[str]  # shell patterns for layers


def consent(accept_changes: bool, allow_mismatch: Sequence[str]) -> Consent:
    """The Job's arguments give way to the agent's options."""
    accepted = accept_changes or bool(os.environ.get("ELASTIC_LAUNCH_ACCEPT_CHANGES"))
    patterns = os.environ.get("ELASTIC_LAUNCH_ALLOW_MISMATCH") or ",".join(allow_mismatch)
    return Consent(accepted, re.split("[, ]+", patterns))


def arguments() -> list[str]:
    """Those of a notebook's kernel, or of pytest, say nothing about the job."""
    is_kernel = "ipykernel" in sys.modules and (
        "kernel" in sys.argv[0] or sys.argv[1:2] == ["kernel"]
    )
    is_pytest = re.search(r"(^|/)(py\.?test|pytest/__main__\.py)$", sys.argv[0])
    return [] if is_kernel or is_pytest else sys.argv[1:]


def claim_work_dir(given: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    """None leaves it to the launcher. A second job there would be taken for the first."""
    launched = bool(os.environ.get("ELASTIC_LAUNCH_WORK_DIR"))
    if given and not launched:
        return given
    folder = None if launched else _default_work_dir()
    if folder in _folders_used:
        raise RuntimeError(
            "under elastic-agent a script has one Job; start another agent for the next"
            if launched
            else f"an earlier Job has used {folder}; give each a work_dir"
        )
    _folders_used.add(folder)
    return given or folder


def _default_work_dir() -> Path:
    """As the agent would name it."""
    module = getattr(sys.modules["__main__"], "__spec__", None)
    name = module.name.removesuffix(".__main__") if module else Path(sys.argv[0]).name
    return Path("runs", name.removesuffix(".py").lstrip("-") or "python")


def option(argument: str) -> str:
    """What an error is to advise: the Job's argument, or under an agent the agent's option."""
    if has_agent():
        return "--" + argument.replace("_", "-")
    return f"{argument}=True" if argument in ("fresh", "accept_changes") else argument
