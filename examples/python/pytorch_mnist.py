"""A plain PyTorch loop under the hook. The loop itself is not edited."""

import argparse

import torch
from digits import load_digits
from torch import nn

import tensortap.pytorch as tt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out-dir", default="runs/pytorch_mnist")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

torch.manual_seed(0)
(images, labels), (test_images, test_labels) = (
    [torch.from_numpy(array).to(options.device) for array in digits] for digits in load_digits()
)
model = nn.Sequential(
    nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
).to(options.device)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3, alpha=0.9)

hook = tt.Hook(options.out_dir)
hook.register_module(model)
hook.register_loss(criterion)
hook.wrap_optimizer(optimizer)

for epoch in range(1, options.epochs + 1):
    model.train()
    for rows in torch.randperm(len(labels)).split(64):
        optimizer.zero_grad()
        criterion(model(images[rows]), labels[rows]).backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        logits = model(test_images)
        loss = criterion(logits, test_labels)
    accuracy = (logits.argmax(1) == test_labels).float().mean()
    hook.save_scalar("accuracy", accuracy)
    print(f"epoch {epoch}: held-out loss {loss:.4f}, accuracy {accuracy:.1%}")
hook.close()

steps, norms = tt.create_trial(options.out_dir).tensor("gradient/Sequential_1.weight").series("l2")
print(
    f"the first layer's gradient norm peaked at {norms.max():.3f}, at step {steps[norms.argmax()]}"
)
