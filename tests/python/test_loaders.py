"""Loader processes get a data set that nothing has read yet."""

import os
from pathlib import Path

import torch
from torch.utils.data import Subset
from toys import job_of, network


class Records:
    """Opens its file at the first reading, as one does for HDF5."""

    file = opener = None

    def __len__(self):
        return 40

    def __getitem__(self, index):
        if self.file is None:
            self.file, self.opener = Path("records").open("rb", buffering=0), os.getpid()  # noqa: SIM115
        assert self.opener == os.getpid(), "the file's offset is shared with another process"
        self.file.seek(index)
        return index, self.file.read(1)[0]


def test_no_sample_is_read_before_a_fork_of_this_job_or_the_next():
    Path("records").write_bytes(bytes(range(40)))
    records, seen = Records(), []
    for work_dir in ("first", "second"):
        job = job_of(
            network(),
            dataset=Subset(records, range(30)),
            test_dataset=Subset(records, range(30, 40)),
            evaluate=lambda batch: {"right": torch.equal(*batch)},
            num_workers=2,
            epochs=1,
            work_dir=work_dir,
        )
        for step in job:
            seen += [torch.equal(*batch) for batch in step]
            step.commit()
        assert job.evaluation == {"right": 1}
    assert set(seen) == {True}
    assert records.file is None
