"""Trains ResNet-50 on synthetic data, in mixed precision, with checkpoints.

Run it again with --resume to carry on in the same trial, and run resnet_evaluator.py beside it.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from resnet_model import BLOCKS_BY_DEPTH, ResNet, synthetic_batch

import tensortap.pytorch as tt


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--out-dir", type=Path, default="runs/resnet", help="the trial, and its checkpoints"
    )
    parser.add_argument(
        "--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument(
        "--precision", choices=["float16", "bfloat16", "float32"], default="bfloat16"
    )
    parser.add_argument("--depth", type=int, choices=BLOCKS_BY_DEPTH, default=50)
    for name, default, meaning in [
        ("width", 64, "channels in the first layer"),
        ("classes", 1000, "kinds of image"),
        ("image-size", 224, "pixels a side"),
        ("batch-size", 64, "images in a step"),
        ("steps", 1000, "the step to stop at"),
        ("warmup-steps", 50, "steps over which the learning rate rises"),
        ("decay-every", 400, "steps after which it falls to a tenth"),
        ("checkpoint-every", 200, "steps between checkpoints"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=meaning)
    parser.add_argument("--learning-rate", type=float, default=0.025)
    parser.add_argument("--resume", action="store_true", help="carry on from the newest checkpoint")
    return parser.parse_args()


def save_checkpoint(folder: Path, checkpoint: dict[str, Any]) -> None:
    """The evaluator never sees half a file."""
    folder.mkdir(exist_ok=True)
    torch.save(checkpoint, folder / "unfinished")
    (folder / "unfinished").replace(folder / f"{checkpoint['step']:09}.pt")


def main() -> None:
    options = parse_options()
    device, folder = options.device, options.out_dir / "checkpoints"
    shape = {"depth": options.depth, "width": options.width, "classes": options.classes}
    torch.manual_seed(0)
    model = ResNet(**shape).to(device)
    criterion = torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), options.learning_rate, 0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            min(1, (step + 1) / max(options.warmup_steps, 1)) * 0.1 ** (step // options.decay_every)
        ),
    )
    scaler = torch.amp.GradScaler(device.type, enabled=options.precision == "float16")
    parts: dict[str, Any] = {
        "model": model,
        "optimizer": optimizer,
        "schedule": schedule,
        "scaler": scaler,
    }

    first_step = 0
    for path in sorted(folder.glob("*.pt"))[-1:] if options.resume else ():
        checkpoint = torch.load(path, device)
        first_step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])

    with tt.Hook(options.out_dir, resume=options.resume) as hook:
        hook.register_module(model)
        hook.register_loss(criterion)
        hook.wrap_optimizer(optimizer)
        hook.set_step(first_step)

        since, since_step = time.perf_counter(), first_step
        for step in range(first_step + 1, options.steps + 1):
            images, labels = synthetic_batch(
                step, options.batch_size, options.image_size, options.classes, device
            )
            optimizer.zero_grad()
            with torch.autocast(
                device.type, getattr(torch, options.precision), options.precision != "float32"
            ):
                loss = criterion(model(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()

            if step % options.checkpoint_every == 0 or step == options.steps:
                last_loss = loss.item()  # It waits for the device, so the clock is right.
                speed = (step - since_step) * options.batch_size / (time.perf_counter() - since)
                hook.save_scalar("examples_per_second", speed)
                print(
                    f"step {step}: loss {last_loss:.3f}, {speed:.0f} examples a second", flush=True
                )
                hook.flush()  # So the trial is never behind a checkpoint.
                state = {name: part.state_dict() for name, part in parts.items()}
                save_checkpoint(
                    folder, {**state, "step": step, "shape": shape, "side": options.image_size}
                )
                since, since_step = time.perf_counter(), step


if __name__ == "__main__":
    main()
