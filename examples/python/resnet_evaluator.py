"""Scores each checkpoint of resnet.py, and records its EVAL steps in the same trial.

It is a side writer: it has a worker folder of its own, and holds back none of the trainer's steps.
It ends once the trainer has, and can be started again.
"""

import argparse
import time
from pathlib import Path

import torch
from resnet_model import ResNet, synthetic_batch

import tensortap.pytorch as tt

HELD_OUT_SEEDS = range(10**9, 10**9 + 4)
BATCH_SIZE = 32


def score(hook: tt.Hook, model: ResNet, side: int, classes: int, device: torch.device) -> float:
    correct = []
    for seed in HELD_OUT_SEEDS:
        images, labels = synthetic_batch(seed, BATCH_SIZE, side, classes, device)
        with hook.step(tt.modes.EVAL), torch.no_grad():
            logits = model(images)
            hook.record_loss(torch.nn.functional.cross_entropy(logits, labels))
        correct.append(logits.argmax(1) == labels)
    return torch.cat(correct).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out-dir", type=Path, default="runs/resnet", help="the trainer's trial")
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()

    trial = tt.create_trial(options.out_dir)
    scored = (
        set(trial.tensor("scalar/checkpoint").series()[1])
        if trial.has_tensor("scalar/checkpoint")
        else set()
    )
    model = None
    with tt.Hook(options.out_dir, worker="evaluator", resume=True) as hook:
        while True:
            trial.refresh()
            training = trial.worker_state("worker_0") == "running"
            for path in sorted(options.out_dir.glob("checkpoints/*.pt")):
                if int(path.stem) in scored:
                    continue
                checkpoint = torch.load(path, options.device)
                if model is None:
                    model = ResNet(**checkpoint["shape"]).to(options.device).eval()
                    hook.register_module(model)
                model.load_state_dict(checkpoint["model"])
                accuracy = score(
                    hook, model, checkpoint["side"], checkpoint["shape"]["classes"], options.device
                )
                hook.save_scalar("accuracy", accuracy)
                hook.save_scalar("checkpoint", checkpoint["step"])
                scored.add(checkpoint["step"])
                print(f"checkpoint {checkpoint['step']}: accuracy {accuracy:.1%}", flush=True)
            if not training:
                break
            time.sleep(0.5)


if __name__ == "__main__":
    main()
