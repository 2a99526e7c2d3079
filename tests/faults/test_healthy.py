"""Runs that look odd to a literal rule, and in which nothing is wrong."""

import itertools

import keras
import pytest
import torch
from loops import CLASSES, FEATURES, Apply, Loop, Net, batches
from torch import nn
from torch.optim import SGD, Adam, SparseAdam, lr_scheduler

import tensortap.pytorch as tt
from tensortap import rules
from tensortap.keras import KerasHook


def early_overflows_that_the_scaler_skips(out):
    Loop(out, Net()).train_scaled(torch.amp.GradScaler("cpu", init_scale=2.0**30), 80)
    assert tt.create_trial(out).step(5).update_skipped


def frozen_layers(out):
    model = Net()
    model.fc1.requires_grad_(False)
    Loop(out, model).train()


def masked_logits(out):
    unused = torch.arange(CLASSES) == CLASSES - 1
    model = Net(last=Apply(lambda x: x.masked_fill(unused, -torch.inf)))
    Loop(out, model, data=((x, y % (CLASSES - 1)) for x, y in batches())).train()


def attention_masks(out):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))
            self.scores = Apply(lambda x: x @ x.mT / 4 + self.mask)
            self.softmax = nn.Softmax(-1)

        def forward(self, x):
            x = x.view(-1, 4, 16)
            return (x + self.softmax(self.scores(x)) @ x).flatten(1)

    Loop(out, Net(middle=Attention())).train()


def layers_that_start_at_zero_under_a_warm_up_and_decay(out):
    model = Net()
    nn.init.zeros_(model.fc3.weight)
    nn.init.zeros_(model.fc3.bias)
    loop = Loop(out, model, Adam(model.parameters(), 3e-3))
    scheduler = lr_scheduler.LambdaLR(loop.optimizer, lambda n: min(n / 30, (99 - n) / 69))
    loop.train(100, after=scheduler.step)


def a_layer_scale_that_starts_tiny(out):
    model = Net(middle=nn.LayerNorm(64))
    model.scale = nn.Parameter(torch.full((CLASSES,), 1e-6))
    model.last = lambda x: x + x.tanh() * model.scale
    Loop(out, model, Adam(model.parameters(), 3e-3)).train()


def warm_restarts(out):
    loop = Loop(out, Net())
    loop.train(150, after=lr_scheduler.CosineAnnealingWarmRestarts(loop.optimizer, 40).step)


def a_bias_before_batch_norm(out):
    Loop(out, Net(middle=nn.BatchNorm1d(64))).train().evaluate().train()


def sparse_embedding_gradients(out):
    model = nn.Sequential(nn.EmbeddingBag(5000, CLASSES, sparse=True))
    tokens = (torch.randint(40, (64, 1)) for _ in itertools.count())
    data = ((x, x[:, 0] % CLASSES) for x in tokens)
    Loop(out, model, SparseAdam(model.parameters(), 0.1), data=data).train()


def a_converged_noisy_loss(out):
    model = Net()
    loop = Loop(out, model, Adam(model.parameters(), 3e-3), data=batches(size=4))
    for _ in range(12):
        loop.train(200).evaluate()


def one_example_at_a_time(out):
    model = Net()
    data = ((x, x[:, :CLASSES] * x[:, 5:6]) for x, _ in batches(size=1))
    Loop(out, model, Adam(model.parameters(), 3e-3), nn.MSELoss(), data).train(3000)


def fine_tuning_with_batch_norm_in_eval_mode(out):
    Loop(out, Net(middle=nn.BatchNorm1d(64)).eval()).train().evaluate(switch_back=False).train()


def gradients_added_up_over_several_steps(out):
    loop = Loop(out, Net())
    for step in range(120):
        with loop.hook.step():
            x, y = next(loop.data)
            (loop.criterion(loop.model(x), y) / 4).backward()
            if step % 4 == 3:
                loop.optimizer.step()
                loop.optimizer.zero_grad()


def gradients_cleared_through_their_data(out):
    loop = Loop(out, Net())
    loop.train(clear=False, after=lambda: [p.grad.data.zero_() for p in loop.model.parameters()])


def adversarial_examples_made_in_eval_mode(out):
    loop = Loop(out, Net(middle=nn.Dropout(0.1)))

    def attack(step, x):
        loop.model.eval()
        loop.model(x.requires_grad_()).square().mean().backward()
        loop.model.train()
        return (x + 0.01 * x.grad.sign()).detach()

    loop.train(alter=attack)


def a_gan(out):
    maker = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, FEATURES))
    critic = nn.Sequential(nn.Linear(FEATURES, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))
    hook = tt.Hook(out)
    for model in (maker, critic):
        hook.register_module(model)
    making, judging = (hook.wrap_optimizer(Adam(m.parameters(), 2e-3)) for m in (maker, critic))
    softplus = nn.functional.softplus
    for real, _ in itertools.islice(batches(), 200):
        with torch.no_grad():
            fake = maker(torch.randn(64, 8))
        loss = (softplus(-critic(real + 1)) + softplus(critic(fake))).mean()
        hook.record_loss(loss, "critic_loss")
        judging.zero_grad()
        loss.backward()
        judging.step()
        loss = softplus(-critic(maker(torch.randn(64, 8)))).mean()
        hook.record_loss(loss, "maker_loss")
        making.zero_grad()
        loss.backward()
        making.step()


def a_policy_gradient(out):
    policy = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 2))
    hook = tt.Hook(out)
    hook.register_module(policy)
    optimizer = hook.wrap_optimizer(Adam(policy.parameters(), 5e-3))
    for x, _ in itertools.islice(batches(), 150):
        choice = torch.distributions.Categorical(logits=policy(x))
        action = choice.sample()
        reward = (action == (x[:, 0] > 0)).float()
        loss = (choice.log_prob(action) * (1 - reward)).mean()
        hook.record_loss(loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert reward.mean() > 0.85


def ten_steps(out):
    model = Net()
    Loop(out, model, SGD(model.parameters(), 0.01)).train(10)


@pytest.mark.parametrize(
    "run",
    [
        early_overflows_that_the_scaler_skips,
        frozen_layers,
        masked_logits,
        attention_masks,
        layers_that_start_at_zero_under_a_warm_up_and_decay,
        a_layer_scale_that_starts_tiny,
        warm_restarts,
        a_bias_before_batch_norm,
        sparse_embedding_gradients,
        a_converged_noisy_loss,
        one_example_at_a_time,
        fine_tuning_with_batch_norm_in_eval_mode,
        gradients_added_up_over_several_steps,
        gradients_cleared_through_their_data,
        adversarial_examples_made_in_eval_mode,
        a_gan,
        a_policy_gradient,
        ten_steps,
    ],
)
def test_the_run_is_clean(run, out, assert_silent):
    run(out)
    assert_silent()


@pytest.mark.parametrize(
    ("from_logits", "bias", "expected"),
    [
        (False, 0, []),
        (True, 0, [("softmax_before_loss", "predictions")]),
        (False, -10, [("dead_relu", "hidden/outputs")]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*from_logits")
def test_a_keras_model_may_end_in_softmax_unless_its_loss_wants_logits(
    from_logits, bias, expected, out
):
    start = keras.initializers.Constant(bias)
    model = keras.Sequential(
        [
            keras.Input((FEATURES,)),
            keras.layers.Dense(32, "relu", bias_initializer=start, name="hidden"),
            keras.layers.Dense(CLASSES, "softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits)
    )
    x, y = next(batches(size=2000))
    with KerasHook(out) as hook:
        model.fit(x.numpy(), y.numpy(), validation_split=0.2, callbacks=[hook], verbose=0)
    causes = [f for f in rules.analyze(out).findings if not f.consequence and f.severity != "note"]
    assert [(finding.rule, finding.tensor) for finding in causes] == expected
