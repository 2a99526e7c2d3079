"""A Hugging Face Trainer under the hook. It needs no callback, and this run needs no download.

A tiny GPT-2 learns to count on from a random token.
"""

import argparse
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import tensortap.pytorch as tt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out-dir", default="runs/huggingface")
parser.add_argument("--steps", type=int, default=60)
options = parser.parse_args()

torch.manual_seed(0)
config = GPT2Config.from_dict(
    {
        "vocab_size": 64,
        "n_positions": 16,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 2,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
)
model = GPT2LMHeadModel(config)
sequences = [
    {"input_ids": row, "labels": row}
    for row in (torch.randint(64, (256, 1)) + torch.arange(16)) % 64
]
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

with tt.Hook(options.out_dir) as hook, tempfile.TemporaryDirectory() as scratch:
    hook.register_module(model)  # The loss that the model returns is captured with it.
    hook.wrap_optimizer(optimizer)

    arguments = TrainingArguments(
        scratch,
        max_steps=options.steps,
        gradient_accumulation_steps=2,
        warmup_steps=5,
        save_strategy="no",
        report_to="none",
        dataloader_pin_memory=False,
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=sequences,
        eval_dataset=sequences[:16],
        optimizers=(optimizer, None),
    )
    trainer.train()
    trainer.evaluate()
