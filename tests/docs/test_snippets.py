"""The manual's Python runs, its C++ compiles, and its links lead somewhere."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from loops import Loop, Net, batches

import tensortap
import tensortap.pytorch as tt
from tensortap import rules

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, run):
    """The trials that the manual speaks of."""
    runs = tmp_path_factory.mktemp("runs")
    torch.manual_seed(0)
    easy = ((x, (x[:, 0] > 0).long()) for x, _ in batches())
    loop = Loop(runs / "a", Net(), data=easy, include_collections=["health", "weights"])
    loop.train(100).hook.close()
    shutil.copytree(runs / "a", runs / "b")
    run("mnist", "--out-dir", runs / "mnist", "--epochs", 1, "--collections", "gradients,weights")
    return runs


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(code, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = "Hook(" in code
    if not records:
        shutil.copytree(runs, "runs")
    model = Net()
    names = {
        "tensortap": tensortap,
        "model": model,
        "criterion": torch.nn.CrossEntropyLoss(),
        "optimizer": torch.optim.SGD(model.parameters(), 0.1),
        "scaler": torch.amp.GradScaler("cpu"),
    }
    if "keras" in code:
        layers = [keras.Input((2,)), keras.layers.Dense(2), keras.layers.ReLU()]
        names.update(model=keras.Sequential(layers), x=np.ones((4, 2)), y=np.ones((4, 2)))
        names["model"].compile("sgd", "mse")
    exec(code, names)
    if records:
        assert names["hook"].close()
        assert tensortap.create_trial(names["hook"].out_dir).state == "finished"


@pytest.mark.parametrize("code", blocks("json"))
def test_json_is_what_it_is_said_to_be(code, runs, tmp_path, monkeypatch, analyze):
    monkeypatch.chdir(tmp_path)
    Path("given.json").write_text(code)
    if "LocalPath" in code:
        assert tt.Hook.create_from_json_file("given.json").close()
    elif "findings" in code:
        real = analyze(runs / "a", "--rule", "tensor_variance:max_threshold=0", expect=1)
        for key, [shown] in json.loads(code).items():
            assert shown.keys() <= real[key][0].keys()
    else:
        assert rules.analyze(runs / "a", rules_file="given.json").ok


def test_cpp_compiles(run, tmp_path):
    snippets = [block.values[0] for block in blocks("cpp")]
    includes = {line for code in snippets for line in re.findall(r"#include <.*?>", code)}
    arguments = "Model model, torch::optim::SGD& optimizer, Batches batches"
    source = [
        *includes,
        "#include <iostream>",
        "struct Net : torch::nn::Module {",
        "  torch::nn::Linear fc1{1, 1}; at::Tensor forward(at::Tensor); };",
        "using Model = std::shared_ptr<Net>;",
        "using Batches = std::vector<torch::data::Example<>>;",
        *(
            f"void snippet_{number}({arguments}) {{\n{re.sub('#include.*', '', code)}}}"
            for number, code in enumerate(snippets)
        ),
    ]
    (tmp_path / "snippets.cpp").write_text("\n".join(source))
    folders = [
        *ROOT.glob("*/include"),
        ROOT / "hook/torch/include",
        Path(sys.prefix, "include/torch/csrc/api/include"),
    ]
    run(
        os.environ["CXX"],
        "-std=c++20",
        "-fsyntax-only",
        *(f"-I{folder}" for folder in folders),
        tmp_path / "snippets.cpp",
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_rules_page_has_every_rule(analyze):
    page = (ROOT / "docs/rules.md").read_text()
    listed = re.findall(r"^\| `(\w+)`(?: \((\w+)\))? \|", page, re.M)
    assert {name: severity or "warning" for name, severity in listed} == {
        rule["name"]: rule["severity"] for rule in analyze("rules")["rules"]
    }
