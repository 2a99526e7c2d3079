"""The page is opened in Chromium, and asked what it shows."""

import json
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch

import tensortap
import tensortap.pytorch as tt

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
EXAMPLE = Path(__file__).parents[2] / "examples/python/faulty_mnist.py"

PROBE = """<script>
const texts = (selector, within = document) =>
  [...within.querySelectorAll(selector)].map((node) => node.textContent);
const chart = (title) =>
  [...document.querySelectorAll("figure")].find((node) => node.textContent.startsWith(title));
function hover(title, across, down) {
  const plot = chart(title).querySelector(".plot");
  const { left, top, width, height } = plot.getBoundingClientRect();
  const place = { clientX: left + across * width, clientY: top + down * height };
  plot.dispatchEvent(new MouseEvent("mousemove", place));
  return texts("#tooltip")[0];
}
function filter(text) {
  const input = Object.assign(document.querySelector("input"), { value: text });
  input.dispatchEvent(new Event("input"));
  return texts("td:first-child");
}
document.body.dataset.answer = encodeURIComponent(JSON.stringify(QUESTION));
</script>"""


@pytest.fixture
def page(tmp_path):
    return tmp_path / "pages" / "report.html"


@pytest.fixture
def ask(run, page, tmp_path):
    """Returns the value of a JavaScript expression on the page, whose console must be empty."""
    if CHROMIUM is None:
        pytest.skip("needs chromium on the PATH: apt-get install chromium")

    def evaluate(question):
        probed = tmp_path / "probed.html"
        probed.write_text(page.read_text() + PROBE.replace("QUESTION", question))
        flags = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1200,900"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
        result = run(CHROMIUM, *flags, "--enable-logging=stderr", "--dump-dom", probed, timeout=120)
        # Errors in scripts show there, and so does any request that the page's policy blocks.
        assert [line for line in result.stderr.splitlines() if ":CONSOLE" in line] == []
        return json.loads(unquote(re.search('data-answer="([^"]*)"', result.stdout)[1]))

    return evaluate


def test_a_faulty_run_has_its_diagnosis_on_top_and_marked(run, train, out, page, ask):
    def poison(step, _model, batch):
        if step == 20:
            batch[0, 0] = torch.nan

    losses = train(out, steps=40, meddle=poison)
    run("trial-analyze", "report", out, "-o", page)
    shown = ask("""{
      first: texts("#diagnosis .finding")[0],
      titles: texts("figure h2"),
      layers: texts(".labels div", chart("Activation")),
      marks: [...chart("Loss").querySelectorAll(".mark.error")].map((mark) => mark.style.left),
      before: hover("Loss", 10.5 / 40, 0.5),
      after: hover("Gradient", 20.5 / 40, 0),
      red: [...chart("Gradient").querySelector("canvas").getContext("2d")
        .getImageData(20, 0, 1, 1).data],
      filtered: filter("BIAS gradient").sort(),
    }""")
    assert shown["first"].startswith("error: exploding_tensor at TRAIN step 20 on worker_0")
    assert [title.split()[0] for title in shown["titles"]] == [
        "Loss",
        "Learning",
        "Gradient",
        "Activation",
        "Dead",
    ]
    assert shown["layers"][:4] == ["Sequential_input_0", "0_output_0", "1_output_0", "2_output_0"]
    assert "51.25%" in shown["marks"]
    assert shown["before"].startswith(f"TRAIN step 10\nloss: {losses[10]:.5g}")
    assert "NaN or infinity" in shown["after"]
    assert shown["red"] == [226, 42, 58, 255]
    assert shown["filtered"] == ["gradient/Sequential_0.bias", "gradient/Sequential_2.bias"]


def test_a_healthy_run_says_so_and_a_second_report_replaces_the_first(train, out, page, ask):
    train(out)
    for _ in range(2):
        tensortap.create_trial(out).report(page)
    assert list(page.parent.iterdir()) == [page]
    assert ask('texts("#diagnosis h2")') == ["Nothing went wrong."]


def test_the_verdict_opens_with_what_it_rests_on(out, page, ask):
    model = torch.nn.Linear(4, 1)
    with tt.Hook(out) as hook:
        hook.register_module(model)
        optimizer = hook.wrap_optimizer(torch.optim.SGD(model.parameters(), 0.01))
        for _ in range(5):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
    tensortap.create_trial(out).report(page)
    basis, verdict = ask('texts("#diagnosis > :first-child, #diagnosis h2")')[:2]
    assert basis.startswith("5 of 5 steps saved.")
    assert "no loss" in basis
    assert verdict == "Nothing went wrong in what was seen."


def test_one_step_in_thousands_keeps_its_spike(out, page, ask):
    model = torch.nn.Linear(1, 1, bias=False)
    with tt.Hook(out) as hook:
        hook.register_module(model)
        for step in range(4000):
            with hook.step(tt.modes.TRAIN):
                model.zero_grad()
                model(torch.tensor([777.0 if step == 2003 else 1.0])).sum().backward()
                hook.record_loss(torch.tensor({2003: 90.0, 2004: 0.5}.get(step, 2.0)))
    tensortap.create_trial(out).report(page)
    loss, gradient = ask('["Loss", "Gradient"].map((title) => hover(title, 2005 / 4000, 0.5))')
    assert loss.startswith("TRAIN steps 2000 to 2009\nloss: 10.65, from 0.5 to 90")
    assert "gradient/Linear_weight: 777" in gradient


def test_names_stay_text(save, out, odd_names, page, ask):
    save(out, [{name: [np.nan, 1] for name in odd_names}])
    tensortap.create_trial(out).report(page)
    title, images, names = ask('[document.title, document.images.length, filter("")]')
    assert (title, images) == ("tensortap report", 0)
    assert names[:-1] == odd_names[:-1]
    assert re.fullmatch("é+…é+", names[-1])


def test_the_example_shows_its_dead_layer_and_folds_consequences(run, analyze, out, page, ask):
    run(sys.executable, EXAMPLE, "--out-dir", out, "--report", page)
    dead, folded = ask("""[
      hover("Dead", 0.99, 0.99),
      texts(".finding > details > .finding > p:first-of-type"),
    ]""")
    assert "relu2_output_0: 100%" in dead
    findings = analyze(out, expect=1)["findings"]
    assert folded
    assert sorted(folded) == sorted(each["message"] for each in findings if each["consequence"])


def test_a_report_never_replaces_a_directory(run, save, out):
    save(out, [{"x": [1.0]}])
    assert "already exists" in run("trial-analyze", "report", out, "-o", out, expect=2).stderr
    assert tensortap.create_trial(out).tensor_names() == ["x"]
