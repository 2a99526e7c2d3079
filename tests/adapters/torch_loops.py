"""Training loops in PyTorch, with no step marked. Each notes the gradients that its updates use."""

import math

import torch
from torch.optim import LBFGS, SGD

import tensortap.pytorch as tt

STEPS = 3


def wave(shape, phase):
    return (torch.arange(math.prod(shape)) * 0.7 + phase).sin().view(shape) / 2


class Net(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.fc1, self.fc2 = torch.nn.Linear(inputs, 5), torch.nn.Linear(5, outputs)
        for phase, parameter in enumerate(self.parameters()):
            parameter.data = wave(parameter.shape, phase)

    def forward(self, x):
        return self.fc2(self.fc1(x).tanh())


class Critic(Net):
    pass


class Loops:
    def __init__(self, directory):
        self.net = Net(4, 2)
        self.sgd = SGD(self.net.parameters(), 0.1)
        self.hook = tt.Hook(directory)
        self.hook.register_module(self.net)
        self.gradients = []

    def loss_of(self, batch):
        return (self.net(wave((8, 4), batch)) - wave((8, 2), -batch)).square().mean()

    def recorded(self, loss, name="loss"):
        self.hook.record_loss(loss, name)
        return loss

    def note_gradients(self, model):
        self.gradients.append(sorted(p.grad.norm().item() for p in model.parameters()))

    def update(self, loss, model, *optimizers):
        model.zero_grad()
        loss.backward()
        self.note_gradients(model)
        for optimizer in optimizers:
            optimizer.step()

    def plain(self):
        self.hook.wrap_optimizer(self.sgd)
        for i in range(STEPS):
            self.update(self.recorded(self.loss_of(i)), self.net, self.sgd)

    def accumulation(self):
        self.hook.wrap_optimizer(self.sgd)
        for i in range(STEPS):
            self.sgd.zero_grad()
            for part in range(2):
                self.recorded(self.loss_of(2 * i + part) / 2).backward()
            self.note_gradients(self.net)
            self.sgd.step()

    def two_optimizers(self):
        first = self.hook.wrap_optimizer(SGD(self.net.fc1.parameters(), 0.1))
        second = self.hook.wrap_optimizer(SGD(self.net.fc2.parameters(), 0.05))
        for i in range(STEPS):
            self.update(self.recorded(self.loss_of(i)), self.net, first, second)

    def gan(self):
        critic = Critic(2, 1)
        self.hook.register_module(critic)
        self.hook.wrap_optimizer(self.sgd)
        critics = self.hook.wrap_optimizer(SGD(critic.parameters(), 0.05))
        for i in range(STEPS):
            fake = self.net(wave((8, 4), i)).detach()
            self.update(self.recorded(critic(fake).square().mean(), "critic_loss"), critic, critics)
            score = critic(self.net(wave((8, 4), i)))
            self.update(self.recorded((score - 1).square().mean()), self.net, self.sgd)

    def scaler(self):
        self.hook.wrap_optimizer(self.sgd)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for i in range(STEPS):
            self.sgd.zero_grad()
            scaler.scale(self.recorded(self.loss_of(i))).backward()
            scaler.unscale_(self.sgd)
            self.note_gradients(self.net)
            scaler.step(self.sgd)
            scaler.update()

    def closures(self):
        lbfgs = self.hook.wrap_optimizer(LBFGS(self.net.parameters(), 0.1, max_iter=2, max_eval=3))
        for i in range(STEPS):

            def closure(i=i):
                lbfgs.zero_grad()
                loss = self.recorded(self.loss_of(i))
                loss.backward()
                if len(self.gradients) == i:
                    self.note_gradients(self.net)
                return loss

            lbfgs.step(closure)

    def evaluation(self):
        self.hook.wrap_optimizer(self.sgd)
        for i in range(STEPS):
            self.net.train()
            self.update(self.recorded(self.loss_of(i)), self.net, self.sgd)
            self.net.eval()
            with torch.no_grad():
                self.recorded(self.loss_of(10))

    def exception(self):
        self.plain()
        self.net(wave((8, 3), 0))

    def penalty(self):
        self.hook.wrap_optimizer(self.sgd)
        for i in range(STEPS):
            x = wave((8, 4), i).requires_grad_()
            y = self.net(x)
            (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            loss = y.square().mean() + slope.square().mean()
            self.update(self.recorded(loss), self.net, self.sgd)
