"""What is learned, tied and held fixed is what the model's author meant."""

import copy
import shlex
import shutil
from pathlib import Path

import onnx
import pytest
import torch
from onnx import helper
from safetensors.torch import load_file, save_file
from torch import nn

from command import TINY, refusal, tandem, tandem_json, tensors_that_differ, write_image_folders
from torch_models import TRAIN, Model, assert_state, assert_trains_alike, export, trained

SAMPLES = Path(__file__).parents[1] / "integration/samples"
NEWER = ["newer", "newer_optimising"]
REAL_RUN = f"--model m.onnx {TRAIN} --run-iter 1"


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


def positioned() -> Model:
    return Model(
        lambda m, x: m.head(((x - m.mean + m.position) * m.gate).tanh().flatten(1) * m.scale[1]),
        position=nn.Parameter(torch.zeros(1, 4, 8)),
        gate=nn.Parameter(torch.tensor(0.5)),
        mean=torch.rand(8),
        scale=torch.tensor([1.0, 2.0]),
        head=nn.Linear(32, 3),
    )


SETTLED = "--learn position --learn gate --freeze mean --freeze scale"


def test_unstated_tensors_are_refused_with_flags_that_settle_them() -> None:
    export(model := positioned(), torch.randn(6, 4, 8))
    for flags in [REAL_RUN, "--model m.onnx --save end", "--model m.onnx --checkpoint end"]:
        error = refusal(flags)
        assert "position f32[1,4,8]" in error
        assert "head" not in error
    learn, freeze = (shlex.split(line) for line in error.splitlines()[-2:])
    assert learn == [f"--learn={name}" for name in ["position", "gate", "mean", "scale"]]
    report = assert_trains_alike(model, " ".join(learn[:2] + freeze[2:]))
    assert set(report["tensors"]["learned"]) == {"position", "gate", "head.weight", "head.bias"}
    assert set(report["tensors"]["fixed"]) == {"mean", "scale"}


def test_a_run_that_only_times_learns_them_and_says_so() -> None:
    export(positioned(), torch.randn(6, 4, 8))
    notices = tandem("--model m.onnx -b 6 --run-iter 1 --freeze scale").stderr
    assert "are learned: position, gate, mean. This run only times" in notices
    assert "fixed: scale" in notices


def test_the_last_pattern_wins_and_one_that_matches_nothing_is_refused() -> None:
    export(model := positioned(), torch.randn(6, 4, 8))
    model.head.bias.requires_grad_(False)
    assert_trains_alike(model, "--freeze * --learn [gp]* --learn head.* --freeze *.bias")
    assert '"head" matches no' in refusal(f"{REAL_RUN} {SETTLED} --freeze head")
    assert "nothing to learn" in refusal(f"{REAL_RUN} --freeze *")


@pytest.mark.parametrize("exporter", NEWER)
def test_the_newer_exporters_signature_needs_no_flag(exporter: str) -> None:
    model = positioned()
    model.register_buffer("scale", model.scale, persistent=False)
    export(model, torch.randn(6, 4, 8), exporter)
    assert_trains_alike(model)
    assert_trains_alike(model, "--learn *")


def with_copies() -> nn.Module:
    layer, shared = nn.Linear(8, 8), nn.LayerNorm(8)
    nn.init.zeros_(layer.bias)
    return Model(
        lambda m, x: m.head(m.norm(m.plain(m.other(m.b(m.norm(m.a(x)).tanh())))).flatten(1)),
        a=layer,
        b=copy.deepcopy(layer),
        norm=shared,
        other=nn.LayerNorm(8),
        plain=nn.LayerNorm(8, elementwise_affine=False),
        head=nn.Linear(32, 3),
    )


@pytest.mark.parametrize("exporter", ["older", "older_eval", *NEWER])
def test_equal_tensors_stay_apart_and_shared_ones_shared(exporter: str) -> None:
    model = with_copies()
    nn.init.zeros_(model.head.bias)
    export(model, torch.randn(6, 4, 8), exporter)
    assert_trains_alike(model)


def test_a_tie_that_constant_folding_may_have_cut_is_refused() -> None:
    model = Model(
        lambda m, x: m.head(m.table(x)).mean(1),
        table=nn.Embedding(3, 8),
        head=nn.Linear(8, 3, False),
    )
    model.head.weight = model.table.weight
    export(model, torch.randint(3, (6, 5)), "older_folding")
    assert "may be one tensor with" in refusal(REAL_RUN)
    export(model, torch.randint(3, (6, 5)))
    tandem(f"--model m.onnx {TRAIN} --run-iter 2 --save end")
    assert_state("end", {"table.weight": trained(model)["table.weight"]})


@pytest.mark.parametrize("exporter", NEWER)
def test_a_tied_tensor_is_saved_and_loaded_under_each_of_its_names(exporter: str) -> None:
    table, head = nn.Embedding(3, 8, padding_idx=1), nn.Linear(8, 3, bias=False)
    head.weight = table.weight
    model = Model(lambda m, x: m.head(m.table(x)).mean(1), table=table, head=head)
    export(model, torch.randint(3, (6, 5)), exporter)
    assert_trains_alike(model)
    tandem(f"{REAL_RUN} --checkpoint half")
    tandem(f"{REAL_RUN} --resume half --save resumed")
    assert tensors_that_differ("end", "resumed") == []
    saved = load_file("end")
    save_file({"table.weight": saved["table.weight"]}, "one")
    tandem(f"{REAL_RUN} --weights one --lr 0 --save both")
    assert tensors_that_differ("end", "both") == []
    save_file(saved | {"table.weight": saved["table.weight"] + 1}, "untied")
    assert "ties it to" in refusal(f"{REAL_RUN} --weights untied")


@pytest.mark.parametrize("exporter", NEWER)
def test_no_gradient_passes_a_detach(exporter: str) -> None:
    def forward(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
        hidden = m.a(x)
        stepped = hidden + (hidden.floor() - hidden).detach()
        return m.head(stepped * m.b(x).detach().tanh())

    model = Model(forward, a=nn.Linear(8, 8), b=nn.Linear(8, 8), head=nn.Linear(8, 3))
    export(model, torch.randn(6, 8), exporter)
    assert_trains_alike(model)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.head(m.norm(x) * m.other(x).tanh()),
        lambda m, x: m.head(x) / m.other.weight[0],
    ],
    ids=["merged_layers", "dropped_at_the_output"],
)
def test_parameters_of_calls_that_the_exporter_removed_are_refused(forward) -> None:
    model = Model(forward, norm=nn.LayerNorm(8), other=nn.LayerNorm(8), head=nn.Linear(8, 3))
    export(model, torch.randn(6, 8), "newer_optimising")
    assert "--freeze=other.bias" in refusal(REAL_RUN)


def with_batch_norms() -> nn.Module:
    model = nn.Sequential(
        nn.Conv2d(3, 4, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.BatchNorm2d(4, momentum=0.3),
        nn.InstanceNorm2d(4),
        nn.BatchNorm2d(4, affine=False),
        nn.Flatten(),
        nn.Linear(64, 3),
    )
    model[1].running_var.uniform_(0.5, 1.5)
    model[1].eval()
    return model


@pytest.mark.parametrize("exporter", ["older", "newer"])
def test_a_frozen_batch_norm_stays_frozen_beside_one_that_trains(exporter: str) -> None:
    export(model := with_batch_norms(), torch.randn(6, 3, 4, 4), exporter)
    assert_trains_alike(model)


def test_parameters_that_the_exporter_folded_away_are_refused() -> None:
    export(with_batch_norms(), torch.randn(6, 3, 4, 4), "newer_optimising")
    assert "cannot be learned: 1.weight, 1.bias" in refusal(REAL_RUN)
    gated = Model(
        lambda m, x: m.head(x * m.gate), gate=nn.Parameter(torch.ones(())), head=nn.Linear(8, 3)
    )
    export(gated, torch.randn(6, 8), "newer_optimising")
    assert "--freeze=gate" in refusal(REAL_RUN)
    tandem(f"{REAL_RUN} --freeze gate")


def test_run_is_inference_whatever_the_export_says() -> None:
    model = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.5))
    export(model, x := torch.randn(6, 8) + 3)
    tandem("run m.onnx --input data.safetensors --output out")
    torch.testing.assert_close(load_file("out")["y"], model.eval()(x))
    tandem("run m.onnx --input data.safetensors --output out --training")
    got = load_file("out")["y"]
    assert 0 < got.count_nonzero() < got.numel()
    torch.testing.assert_close(got, torch.where(got != 0, 2 * model[0].train()(x), 0))


def test_a_batch_norm_without_statistics_always_uses_the_batch() -> None:
    export(model := nn.BatchNorm1d(8, track_running_stats=False), x := torch.randn(6, 8) + 3)
    tandem("run m.onnx --input data.safetensors --output out")
    torch.testing.assert_close(load_file("out")["y"], model.eval()(x))


def test_weights_in_constant_nodes_are_learned_and_literals_are_not() -> None:
    blur = torch.rand(8, 8)
    model = Model(lambda m, x: m.head(m.norm(x @ blur)), norm=nn.LayerNorm(8), head=nn.Linear(8, 3))
    export(model, torch.randn(6, 8))
    stored = onnx.load("m.onnx")
    for weight in stored.graph.initializer:
        stored.graph.node.insert(0, helper.make_node("Constant", [], [weight.name], value=weight))
    del stored.graph.initializer[:]
    onnx.save(stored, "m.onnx")
    assert_trains_alike(model)


def test_an_offset_after_a_product_is_no_bias() -> None:
    model = Model(
        lambda m, x: (nn.functional.linear(x, m.weight) + m.offset).mean(1),
        weight=nn.Parameter(torch.randn(3, 8)),
        offset=torch.rand(3),
    )
    export(model, torch.randn(6, 4, 8))
    assert "--freeze=offset" in refusal(REAL_RUN)


def test_saved_weights_hold_every_kind_of_buffer_and_nothing_else() -> None:
    model = Model(
        lambda m, x: m.head(m.drop(x[:, m.order].masked_fill(m.hidden, 0) + m.bias.exp())),
        order=torch.randperm(8),
        hidden=torch.arange(8) > 5,
        bias=torch.tensor([0.0] * 7 + [-torch.inf]),
        drop=nn.Dropout(0.5),
        head=nn.Linear(8, 3),
    )
    export(model, torch.randn(6, 8))
    tandem(f"{REAL_RUN} --freeze bias --save end")
    before = copy.deepcopy(model.state_dict())
    model.load_state_dict(saved := load_file("end"), strict=True)
    for name in ["order", "hidden", "bias"]:
        torch.testing.assert_close(saved[name], before[name], rtol=0, atol=0)
    save_file(saved | {"order": before["order"].flip(0)}, "flipped")
    model.order = model.order.flip(0)
    tandem("run m.onnx --weights flipped --input data.safetensors --output out")
    x = load_file("data.safetensors")["x"]
    torch.testing.assert_close(load_file("out")["y"], model.eval()(x))


@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_a_model_of_doubles_trains_and_resumes_in_doubles(mode: str) -> None:
    model = nn.Sequential(nn.Conv1d(2, 4, 3, groups=2), nn.BatchNorm1d(4), nn.Tanh())
    model = nn.Sequential(*model, nn.MaxPool1d(2), nn.Flatten(), nn.Linear(8, 3)).double()
    export(model, torch.randn(6, 2, 6, dtype=torch.float64))
    assert_trains_alike(model, f"--mode {mode}")
    tandem(f"{REAL_RUN} --mode {mode} --checkpoint half")
    tandem(f"{REAL_RUN} --mode {mode} --resume half --save resumed")
    assert tensors_that_differ("end", "resumed") == []
    weight = load_file("end")["5.weight"]
    assert not torch.equal(weight, weight.float().double())


def test_a_compiled_model_keeps_the_roles() -> None:
    export(model := positioned(), torch.randn(6, 4, 8))
    tandem("compile m.onnx -b 6 --mode static -o open.tdm")
    assert "--learn=position" in refusal(f"--model open.tdm {TRAIN} --run-iter 1")
    tandem(f"compile m.onnx -b 6 --mode static -o m.tdm {SETTLED}")
    assert_trains_alike(model, file="m.tdm")


def test_a_compiled_model_keeps_the_names_of_its_classes() -> None:
    write_image_folders("photos", 2, 1)
    tandem(f"{TINY} --data photos -e 1 --warm-up=no --save end")
    tandem(f"compile {TINY} --weights end --mode static -o m.tdm")
    scoring = "--model m.tdm --data photos --only-inference --warm-up=no"
    tandem(scoring)
    for split in ["train", "val"]:
        Path("photos", split, "red").rename(Path("photos", split, "amber"))
    assert "amber" in refusal(scoring)


def test_a_resumed_run_keeps_the_roles_of_its_checkpoint() -> None:
    export(model := positioned(), torch.randn(6, 4, 8))
    tandem(f"{REAL_RUN} {SETTLED} --checkpoint half")
    assert "gate" in refusal(f"{REAL_RUN} --resume half --freeze gate")
    for flags in ["", SETTLED]:
        tandem(f"{REAL_RUN} --resume half --save end {flags}")
        assert_state("end", trained(model))


def test_a_frozen_tensor_of_a_built_in_model_has_no_decay_or_state() -> None:
    flags = f"{TINY} --warm-up=no --run-iter 2"
    tandem(f"{flags} --lr 0 --save start")
    report = tandem_json(f"{flags} --freeze * --learn fc.* --checkpoint half --save end")
    assert report["tensors"]["learned"] == ["fc.weight", "fc.bias"]
    changed = [name for name in tensors_that_differ("start", "end") if "running" not in name]
    assert changed == ["fc.bias", "fc.weight"]
    assert sum(name.startswith("optimizer.") for name in load_file("half")) == 2
    assert tandem_json(f"{flags} --resume half")["tensors"] == report["tensors"]
    assert "--track-bn-stats" in refusal(f"{flags} --freeze bn.running_mean")


@pytest.mark.parametrize(
    "head",
    [
        nn.Linear(8, 1),
        nn.Sequential(nn.Linear(8, 3), nn.Sigmoid()),
        nn.Sequential(nn.Linear(8, 3), nn.Tanh(), nn.Flatten()),
        Model(lambda m, x: m.a(x).sigmoid() * 5, a=nn.Linear(8, 3)),
        Model(lambda m, x: m.a(x).long(), a=nn.Linear(8, 3)),
        nn.Sequential(nn.Linear(8, 3), nn.Softmax(0)),
        Model(lambda m, x: m.a(x)[:, 0], a=nn.Linear(8, 3)),
        Model(lambda m, x: (m.a(x), m.b(x)), a=nn.Linear(8, 3), b=nn.Linear(8, 3)),
    ],
)
def test_cross_entropy_is_not_forced_on_another_head(head: nn.Module) -> None:
    export(head, torch.randn(6, 8))
    for flags in ["", "--only-inference"]:
        assert "cross-entropy, does not suit" in refusal(f"{REAL_RUN} {flags}")


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z.softmax(1).clamp(min=1e-9),
        lambda z: z.log_softmax(1).exp(),
        lambda z: z.exp() / z.exp().sum(1, keepdim=True),
        lambda z: (z.softmax(1) + (z + 1).softmax(1)) / 2,
    ],
    ids=["clipped", "exp_of_log", "written_out", "mean_of_two"],
)
def test_probabilities_get_no_second_softmax(ending) -> None:
    model = Model(lambda m, x: ending(m.head(x)), head=nn.Linear(8, 3))
    export(model, torch.randn(6, 8))
    model.function = lambda m, x: m.head(x)
    assert_trains_alike(model)


def test_a_model_file_of_version_1_is_the_onnx_file_that_it_came_from() -> None:
    """Version 1 stored two copies of the shared norm, and one of the two cloned layers."""
    shutil.copy(SAMPLES / "copies.onnx", "m.onnx")
    save_file({"x": torch.randn(6, 8), "labels": torch.arange(6) % 3}, "data.safetensors")
    flags = f"{TRAIN} --run-iter 2 --mode static"
    assert "--learn=offset" in refusal(f"{flags} --model", SAMPLES / "copies_v1.tdm")
    tandem(f"{flags} --freeze offset --save from_tdm --model", SAMPLES / "copies_v1.tdm")
    tandem(f"{flags} --freeze offset --save from_onnx --model m.onnx")
    assert tensors_that_differ("from_tdm", "from_onnx") == []
    tandem(f"{flags} --save from_version_2 --model", SAMPLES / "copies_v2.tdm")
    assert tensors_that_differ("from_version_2", "from_onnx") == []
    assert {"a.weight", "b.weight", "norm.weight"} < load_file("from_tdm").keys()


def test_a_checkpoint_of_version_1_learns_what_its_optimiser_shows() -> None:
    shutil.copy(SAMPLES / "copies.onnx", "copies.onnx")
    old = load_file(SAMPLES / "copies_checkpoint_v1.safetensors")
    report = tandem_json(
        "--model copies.onnx -b 6 --warm-up=no --run-iter 1 --checkpoint next --resume",
        SAMPLES / "copies_checkpoint_v1.safetensors",
    )
    velocities = {name.removeprefix("optimizer.velocity.") for name in old if "velocity" in name}
    assert set(report["tensors"]["learned"]) == velocities > {"offset", "norm.weight#2"}
    again = tandem_json("--model copies.onnx -b 6 --warm-up=no --run-iter 1 --resume next")
    assert again["tensors"] == report["tensors"]
