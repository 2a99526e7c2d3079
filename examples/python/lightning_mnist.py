"""A Lightning Trainer under the hook. It needs no callback."""

import argparse

import lightning
import torch
from digits import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tensortap.pytorch as tt


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))
        self.criterion = nn.CrossEntropyLoss()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss: torch.Tensor = self.criterion(self.net(batch[0]), batch[1])
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.criterion(self.net(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return hook.wrap_optimizer(torch.optim.Adam(self.parameters()))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out-dir", default="runs/lightning")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

lightning.seed_everything(0, verbose=False)
train, test = (TensorDataset(*map(torch.from_numpy, digits)) for digits in load_digits())
model = Classifier()
trainer = lightning.Trainer(
    max_epochs=options.epochs,
    accumulate_grad_batches=2,
    gradient_clip_val=1,
    devices=1,
    logger=False,
    enable_checkpointing=False,
)

with tt.Hook(options.out_dir) as hook:
    hook.register_module(model.net)  # The module that the steps call.
    hook.register_loss(model.criterion)
    trainer.fit(
        model, DataLoader(train, batch_size=50, shuffle=True), DataLoader(test, batch_size=250)
    )
