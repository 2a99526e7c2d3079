"""Healthy runs of today's language models give no finding at all, not even a note.

Each is tiny and starts from random weights. TENSORTAP_SOAK=1 adds seeds, and fine-tunes T5.
"""

import copy
import itertools
import os

import pytest
import torch
import transformers
from models import text
from torch import nn
from torch.nn import functional as F
from torch.optim import AdamW, lr_scheduler

import tensortap.pytorch as tt
from tensortap import rules

SOAK = bool(os.environ.get("TENSORTAP_SOAK"))
SIZES = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


def fit(out, model, loss_of, rate, steps=60, size=8):
    """Trains on text with a warm-up, a linear decay and clipping, as the Trainer does."""
    optimizer = AdamW(model.parameters(), rate)
    schedule = lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / 10, 1 - n / steps))
    with tt.Hook(out) as hook:
        hook.register_module(model)
        hook.wrap_optimizer(optimizer)
        for step, (x, y) in enumerate(itertools.islice(text(False, size, 16), steps)):
            loss = loss_of(model.train(), x, y)
            hook.record_loss(loss)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            if step % 10 == 9:
                with torch.no_grad():
                    hook.record_loss(loss_of(model.eval(), *next(text(True, size, 16))))


def continuation(model, x, y):
    return model(x[:, :12], labels=x[:, 12:].contiguous()).loss


def t5(out):
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(vocab_size=128, decoder_start_token_id=0, **sizes)
    fit(out, transformers.T5ForConditionalGeneration(config), continuation, 3e-3)


def mixtral(out):
    config = transformers.MixtralConfig(**SIZES, **HEADS, output_router_logits=True)
    fit(out, transformers.MixtralForCausalLM(config), lambda m, x, y: m(x, labels=x).loss, 3e-3)


class Experts(nn.Module):
    """Each token goes to one of many experts, so all of them miss steps. Noise spreads the load."""

    def __init__(self, count=16):
        super().__init__()
        self.tokens, self.head = nn.Embedding(128, 16), nn.Linear(16, 128)
        self.gate = nn.Linear(16, count)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)) for _ in range(count)
        )

    def forward(self, tokens):
        x = self.tokens(tokens).flatten(0, 1)
        scores = self.gate(x)
        weights, chosen = (scores + 2 * torch.randn_like(scores)).softmax(-1).max(-1)
        y = x
        for expert in chosen.unique().tolist():
            (rows,) = torch.where(chosen == expert)
            y = y.index_add(0, rows, self.experts[expert](x[rows]) * weights[rows, None])
        return self.head(y)


def experts_that_miss_steps(out):
    fit(out, Experts(), lambda m, x, y: F.cross_entropy(m(x), y.flatten()), 3e-3, 120, size=1)


def grpo(out, prompts=4, group=4, length=3):
    """The reward is the share of even tokens. The loss is the penalty alone, which grows."""
    config = transformers.LlamaConfig(**SIZES, **HEADS, use_cache=False)
    policy = transformers.LlamaForCausalLM(config)
    reference = copy.deepcopy(policy).requires_grad_(False)
    optimizer = AdamW(policy.parameters(), 5e-3)

    def log_probabilities(model, tokens):
        logits = model(tokens).logits[:, -length - 1 : -1]
        return logits.log_softmax(-1).gather(2, tokens[:, -length:, None])[..., 0]

    with tt.Hook(out) as hook:
        hook.register_module(policy)
        hook.wrap_optimizer(optimizer)
        for _ in range(50):
            tokens = torch.randint(128, (prompts, 2)).repeat_interleave(group, 0)
            with torch.no_grad():
                policy.eval()
                for _ in range(length):
                    chances = policy(tokens).logits[:, -1].softmax(-1)
                    tokens = torch.cat([tokens, chances.multinomial(1)], 1)
                before = log_probabilities(reference, tokens)
            reward = (tokens[:, -length:] % 2 == 0).float().mean(1).view(prompts, group)
            gain = (reward - reward.mean(1, True)) / (reward.std(1, keepdim=True) + 1e-4)
            now = log_probabilities(policy.train(), tokens)
            penalty = (before - now).exp() - (before - now) - 1
            loss = (0.04 * penalty - (now - now.detach()).exp() * gain.view(-1, 1)).mean()
            hook.record_loss(loss)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert reward.mean() > 0.7


@pytest.mark.parametrize("seed", range(3 if SOAK else 1))
@pytest.mark.parametrize("run", [t5, mixtral, experts_that_miss_steps, grpo])
def test_the_run_is_silent(run, seed, out):
    torch.manual_seed(seed)
    run(out)
    analysis = rules.analyze(out)
    assert (analysis.findings, analysis.ok) == ([], True)


@pytest.mark.skipif(not SOAK, reason="it downloads a model; set TENSORTAP_SOAK=1")
def test_fine_tuning_t5_is_silent(out):
    name = "google-t5/t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def loss_of(model, x, y):
        lines = [bytes(row).decode() for row in x.tolist()]
        given, wanted = (
            tokenizer(each, padding=True, return_tensors="pt")
            for each in (lines, [line.upper() for line in lines])
        )
        labels = wanted.input_ids.masked_fill(wanted.attention_mask == 0, -100)
        return model(given.input_ids, given.attention_mask, labels=labels).loss

    fit(out, transformers.T5ForConditionalGeneration.from_pretrained(name), loss_of, 3e-4, 40, 4)
    assert rules.analyze(out).findings == []
