"""The events of a long run, written without training it."""

import time


def write_events(path, steps, total_steps):
    """As an agent would have, at ten steps a second, with a checkpoint every 300 s."""
    start = time.time() - steps / 10 - 60
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for step in range(1, steps + 1):
            opening = f'{{"time": {start + step / 10:.6f}, "event": '
            file.write(
                f'{opening}"step", "step": {step}, "epoch": 1, "generation": 1, "world": 2, '
                f'"total_steps": {total_steps}, "epoch_end": false, "samples": 256, '
                f'"loss": {1 / step**0.1 + step % 97 / 1000:.9g}, "lr": 0.00999999978}}\n'
            )
            if step % 3000 == 0:
                file.write(
                    f'{opening}"checkpoint", "step": {step}, "path": "checkpoints/step-{step}", '
                    '"stall_ms": 1.5, "seconds": 0.25}\n'
                )
