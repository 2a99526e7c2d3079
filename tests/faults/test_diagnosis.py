"""The diagnosis as users get it: its text and JUnit forms, parameters, and rules of their own."""

import itertools
import os
import pty
import subprocess
import xml.etree.ElementTree as xml

import pytest
import torch
from loops import CLASSES, FEATURES, Loop, Net, batches
from torch import nn

import tensortap.pytorch as tt
from tensortap import exceptions, rules


@pytest.fixture
def healthy(out):
    Loop(out, Net()).train(40).hook.close()
    return out


@pytest.fixture
def dead(out):
    model = Net()
    nn.init.constant_(model.fc1.bias, -10)
    Loop(out, model).train(40).hook.close()
    return out


def test_500_layers_fit_on_one_screen(out, run):
    layers = [(nn.Linear(FEATURES, FEATURES), nn.ReLU()) for _ in range(250)]
    nn.init.constant_(layers[200][0].bias, -10)
    model = nn.Sequential(*itertools.chain(*layers), nn.Linear(FEATURES, CLASSES))
    Loop(out, model).train(40).hook.close()
    lines = run("trial-analyze", out, expect=1).stdout.splitlines()
    assert len(lines) <= 30
    assert max(map(len, lines[1:])) <= 100
    assert lines[2].startswith("warning: dead_relu at TRAIN step 0")
    assert "  It led to:" in lines
    assert lines[-1].startswith("Not evaluated")


def test_colour_is_for_terminals_alone(dead, run):
    assert "\x1b" not in run("trial-analyze", dead, expect=1).stdout
    for refusal, coloured in (("", True), ("1", False)):
        ours, theirs = pty.openpty()
        subprocess.run(
            ["trial-analyze", dead], stdout=theirs, env={**os.environ, "NO_COLOR": refusal}
        )
        assert (b"\x1b[1;33mwarning" in os.read(ours, 1 << 16)) == coloured
        os.close(ours), os.close(theirs)


def test_junit_has_a_case_for_each_rule(dead, run):
    suite = xml.fromstring(run("trial-analyze", dead, "--format", "junit", expect=1).stdout)
    cases = {case.get("name"): [part.tag for part in case] for case in suite.iter("testcase")}
    assert (cases["dead_relu"], cases["spike"], cases["overfit"]) == (["failure"], [], ["skipped"])


def test_a_file_sets_parameters_and_leaves_rules_out_and_a_flag_overrides_it(
    healthy, tmp_path, analyze
):
    file = tmp_path / "rules.json"
    file.write_bytes(
        b'\xef\xbb\xbf{"TensorVariance": {"max_threshold": " 1e-6"},\r\n "spike": "FALSE",\r\n'
        b' "all_zero": {"collection_names": ["weights", "gradients"], "num_steps": 2}}'
    )
    status = {r["name"]: r["status"] for r in analyze(healthy, "--rules", file, expect=1)["rules"]}
    assert (status["tensor_variance"], status["all_zero"]) == ("fired", "passed")
    assert "spike" not in status
    analyze(healthy, "--rules", file, "--rule", "tensor_variance:max_threshold=1")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"spikes": {}}', "did you mean 'spike'"),
        ('{"spike": {"factor": "big"}}', "spike: factor must be a number"),
        ('{"spike": {"factor": {"a": 1}}}', "a value or a flat list"),
        ('["spike"]', "expected an object"),
        ("{", "rules.json.*line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, error, healthy, tmp_path):
    (tmp_path / "rules.json").write_text(text)
    with pytest.raises(exceptions.ConfigError, match=error):
        rules.analyze(healthy, rules_file=tmp_path / "rules.json")


def test_an_unknown_collection_is_an_error(healthy, run):
    result = run(
        "trial-analyze", healthy, "--rule", "all_zero:collection_names=weihgts,gradients", expect=2
    )
    assert "did you mean 'weights'" in result.stderr


def test_a_python_rule_is_ranked_with_the_rest(healthy):
    class Late(rules.Rule):
        def __init__(self, trial, name):
            super().__init__(trial)
            self.name = name

        def invoke_at_step(self, step):
            return self.base_trial.tensor(self.name).reduction_value(step, "l2") > 0 and step >= 12

    trial = tt.create_trial(healthy)
    assert rules.analyze(trial).ok
    [finding] = rules.analyze(trial, own_rules=[Late(trial, "Net_fc1.weight")]).findings
    assert (finding.rule, finding.step, finding.severity) == ("Late", 12, "warning")
    assert rules.analyze(trial, own_rules=[Late(trial, "nothing")]).ok is False


def test_a_python_rule_is_asked_once_for_each_step_also_while_following(healthy):
    class Counting(rules.Rule):
        def __init__(self, trial):
            super().__init__(trial)
            self.asked = []

        def invoke_at_step(self, step):
            self.asked.append(step)
            return step % 10 == 3

    for run_rules in (rules.analyze, rules.follow):
        rule = Counting(tt.create_trial(healthy))
        [finding] = run_rules(healthy, own_rules=[rule]).findings
        assert (finding.step, finding.message) == (3, "Counting fires at 4 of 40 saved steps.")
        assert rule.asked == list(range(40))


def test_an_error_in_a_python_rule_reaches_the_caller(healthy):
    class Broken(rules.Rule):
        def invoke_at_step(self, step):
            return 1 / step

    with pytest.raises(ZeroDivisionError):
        rules.analyze(healthy, own_rules=[Broken(tt.create_trial(healthy))])


def test_the_verdict_opens_with_what_it_rests_on(out, run, analyze):
    with tt.Hook(out) as hook:
        for step in range(40):
            with hook.step(tt.modes.TRAIN):
                hook.record_loss(1 / (1 + step))
    limit = "The trial has no weights, no gradients, no layers."
    lines = run("trial-analyze", out).stdout.splitlines()
    assert lines[1:4] == [limit, "", "Nothing went wrong in what was seen."]
    assert next(iter(analyze(out).items())) == (
        "rests_on",
        {"steps": 40, "saved_steps": 40, "limits": [limit]},
    )
    assert rules.analyze(out).rests_on.limits == [limit]


def test_an_excuse_covers_one_tensor_and_is_listed(out, analyze):
    model = Net()
    groups = [{"params": model.fc3.parameters()}, {"params": model.fc1.parameters(), "lr": 0}]
    Loop(out, model, torch.optim.Adam(groups, 1e-2)).train().hook.close()
    result = analyze(out, expect=1)
    assert result["findings"][0]["tensor"] == "Net_fc2.weight"
    [excuses] = [rule["excuses"] for rule in result["rules"] if rule["name"] == "unchanged_tensor"]
    assert [excuse["tensor"] for excuse in excuses] == ["Net_fc1.weight", "Net_fc1.bias"]
    assert "learning rate is zero" in excuses[0]["reason"]


def with_labels(out, data):
    every_step = tt.SaveConfig(save_interval=1)
    options = {"include_collections": ["health", "outputs", "inputs"], "save_config": every_step}
    return Loop(out, Net(), data=data, **options)


def test_class_counts_match_the_labels(out, diagnose):
    data = [
        (x, torch.where((y == 4) & (x[:, 0] < 1.5), 0, y))
        for x, y in itertools.islice(batches(), 60)
    ]
    with_labels(out, iter(data)).train(60)
    counts = torch.cat([y for _, y in data]).bincount().tolist()
    [finding] = diagnose()
    assert finding.rule == "class_imbalance"
    assert f"class 0 occurs {counts[0]} times, and class 4 only {counts[4]}." in finding.message


def test_confusion_judges_the_last_evaluation_pass(out, diagnose):
    loop = with_labels(out, ((x, y.masked_fill(y == 3, 1)) for x, y in batches()))
    loop.evaluate().train(150).evaluate()
    x, y = map(torch.cat, zip(*itertools.islice(batches(seed=2), 4), strict=True))
    loop.hook.close()
    taken = (loop.model(x).argmax(1)[y == 3] == 1).float().mean().item()
    [finding] = diagnose("confusion")
    assert finding.step == 4
    assert finding.message.startswith("Class 3 is recognized 0% of the time")
    assert f"class 1 {100 * taken:.0f}% of" in finding.message
    assert diagnose("confusion:min_diag=0,max_off_diag=1") == []


def test_a_tokens_share_is_a_note_until_the_rule_is_named(out, diagnose):
    tokens = torch.tensor([[0, 0, 0, 0, 0, 7, 7, 2]])
    model = nn.Sequential(nn.EmbeddingBag(8, CLASSES))
    every_step = tt.SaveConfig(save_interval=1)
    data = itertools.repeat((tokens, torch.tensor([1])))
    Loop(
        out, model, data=data, include_collections=["health", "inputs"], save_config=every_step
    ).train(5)
    assert diagnose() == []
    assert "Token 0 makes up 62.5%" in diagnose("nlp_sequence_ratio")[0].message
    [finding] = diagnose("nlp_sequence_ratio:token_values=7,2,token_thresholds_percent=20")
    assert "Token 7 makes up 25%" in finding.message


@pytest.mark.parametrize(("then", "steps"), [([], []), ([0.4], []), ([1.2], [3])])
def test_overfit_waits_for_a_third_pass_above_the_best(then, steps, out, diagnose):
    hook = tt.Hook(out)
    for epoch, held_out in enumerate([2.3, 0.8, 0.44, 0.71, 1.19, *then]):
        for mode, loss in ((tt.modes.TRAIN, 2.3 / 2**epoch), (tt.modes.EVAL, held_out)):
            with hook.step(mode):
                hook.record_loss(torch.tensor(loss))
    hook.close()
    assert [finding.step for finding in diagnose("overfit")] == steps


def test_overtraining_counts_passes_without_a_new_best(out, diagnose):
    loop = Loop(out, Net())
    for _ in range(8):
        loop.train(40).evaluate()
    assert diagnose("overtraining:patience_train=9") == []
    [finding] = diagnose("overtraining:delta=5,patience_validation=7")
    assert (finding.step, "7 further passes" in finding.message) == (0, True)


@pytest.mark.parametrize(("rate", "ratio"), [(1e-12, 0), (2, 2 / (3 * FEATURES) ** -0.5)])
def test_the_update_ratio_leaves_its_band(rate, ratio, out, diagnose):
    model = Net()
    Loop(out, model, torch.optim.Adam(model.parameters(), rate)).train(30)
    finding = diagnose("weight_update_ratio")[0]
    assert (finding.tensor, finding.step) == ("Net_fc1.weight", 0)
    assert float(finding.message.split(" by ")[1].split()[0]) == pytest.approx(ratio, 0.05)
