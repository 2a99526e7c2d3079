"""No false alarm on ordinary models. TENSORTAP_SOAK=1 runs every optimizer, with three seeds."""

import itertools
import os

import pytest
import torch
from models import TASKS, text
from torch import optim

import tensortap.pytorch as tt

SOAK = bool(os.environ.get("TENSORTAP_SOAK"))
OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=5e-4),
    "adam": lambda parameters: optim.Adam(parameters, 3e-3),
    "adamw": lambda parameters: optim.AdamW(parameters, 1e-3, weight_decay=0.1),
    "rmsprop": lambda parameters: optim.RMSprop(parameters, 1e-3),
}
RUNS = (
    list(itertools.product(TASKS, OPTIMIZERS, range(3)))
    if SOAK
    else list(zip(TASKS, itertools.cycle(OPTIMIZERS), itertools.count()))
)


def train(out, model, optimizer, data, loss_of, epochs, steps):
    hook = tt.Hook(out)
    hook.register_module(model)
    hook.wrap_optimizer(optimizer)
    training, held_out = data(False), data(True)
    for _ in range(epochs):
        model.train()
        for x, y in itertools.islice(training, steps):
            loss = loss_of(model(x), x, y)
            hook.record_loss(loss)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for x, y in itertools.islice(held_out, 4):
                hook.record_loss(loss_of(model(x), x, y))


@pytest.mark.parametrize(("task", "optimizer", "seed"), RUNS)
def test_training_from_scratch_is_clean(task, optimizer, seed, out, assert_silent):
    torch.manual_seed(seed)
    make, data, loss_of = TASKS[task]
    model = make()
    epochs = 4 + 4 * seed if SOAK else 3
    train(out, model, OPTIMIZERS[optimizer](model.parameters()), data, loss_of, epochs, 40)
    assert_silent()


@pytest.mark.skipif(not SOAK, reason="it downloads a model; set TENSORTAP_SOAK=1")
@pytest.mark.parametrize(("kind", "rate"), [(optim.AdamW, 5e-5), (optim.SGD, 1e-2)])
def test_fine_tuning_is_clean(kind, rate, out, assert_silent):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)

    def data(held_out):
        for rows, _ in text(held_out, size=8):
            lines = [bytes(row).decode() for row in rows.tolist()]
            ids = tokenizer(lines, padding=True, return_tensors="pt").input_ids
            yield ids, torch.tensor([int(" the " in line) for line in lines])

    def loss_of(output, x, y):
        return torch.nn.functional.cross_entropy(output.logits, y)

    train(out, model, kind(model.parameters(), rate), data, loss_of, 3, 40)
    assert_silent()
