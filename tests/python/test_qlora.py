"""NF4 weights equal those of bitsandbytes, and adapters over them follow PEFT."""

import json
import shutil
import zipfile
from pathlib import Path

import bitsandbytes
import numpy as np
import parity
import pytest
import small_models
import torch
from command_line import assert_same_metrics, edit_json, gradatim, refusal
from safetensors.torch import load_file, save_file
from test_device_cuda import use_gpu
from test_families import save_family
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

NF4 = "model.quantize=nf4"
DATA = ["data.train=text.txt", "data.length=16", "train.steps=2", "optimizer.lr=1e-2"]
TRAIN = ["train", "model.name=llama", NF4, "lora.rank=4", *DATA]
TOKENS = torch.arange(20)[None]
SKIPPED = "model.layers.1.mlp"


def edit_weights(folder, change):
    file = Path(folder, "model.safetensors")
    weights = {name: value.clone() for name, value in load_file(file).items()}
    change(weights)
    save_file(weights, file)


def save_packed(folder, base, **settings):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", **settings)
    model = AutoModelForCausalLM.from_pretrained(base, quantization_config=config, device_map="cpu")
    shutil.copytree(base, folder)
    model.save_pretrained(folder)
    return model


def save_dequantized(folder, packed):
    """In f32, by bitsandbytes, from the tensors as they were saved."""
    shutil.copytree(packed, folder)
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))

    def dequantize(weights):
        for name in [key for key in weights if f"{key}.absmax" in weights]:
            parts = {key: weights.pop(key) for key in list(weights) if key.startswith(f"{name}.")}
            state = bitsandbytes.functional.QuantState.from_dict(parts, torch.device("cpu"))
            state.dtype = torch.float32
            matrix = bitsandbytes.functional.dequantize_4bit(weights[name], state)
            weights[name] = matrix.T.contiguous() if config["model_type"] == "gpt2" else matrix

    edit_weights(folder, dequantize)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each NAME, then NAME-packed as transformers quantizes it, and NAME-wide of that."""
    folder = tmp_path_factory.mktemp("qlora")
    (folder / "text.txt").write_text(small_models.make_text(), encoding="utf-8")
    small_models.save_model(folder / "llama", "llama", torch.bfloat16)
    # A block of zeros has no scale to divide by.
    edit_weights(folder / "llama", lambda w: w["model.layers.0.mlp.up_proj.weight"][:4].zero_())
    small_models.save_model(folder / "gpt2", "gpt2")
    small_models.save_model(folder / "nested", "qwen2", torch.bfloat16)
    # A list that lacks lm_head has it quantized too.
    nested = {
        "bnb_4bit_use_double_quant": True,
        "bnb_4bit_quant_storage": torch.bfloat16,
        "llm_int8_skip_modules": [SKIPPED],
    }
    for name, settings in {"llama": {}, "gpt2": {}, "nested": nested}.items():
        save_packed(folder / f"{name}-packed", folder / name, **settings)
        save_dequantized(folder / f"{name}-wide", folder / f"{name}-packed")
    # Gradatim holds the head in the type that it had before.
    edit_weights(
        folder / "nested-wide",
        lambda w: w.update({"lm_head.weight": w["lm_head.weight"].bfloat16()}),
    )
    return folder


@pytest.fixture(autouse=True)
def workspace(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(models, tmp_path, dirs_exist_ok=True)


def save_adapter(folder, base):
    """A PEFT adapter on all the linear layers, which names `base` whatever form that is in."""
    plain = Path(base.removesuffix("-packed").removesuffix("-wide"))
    small_models.save_adapter(Path(folder), plain, r=3, target_modules="all-linear")
    edit_json(f"{folder}/adapter_config.json", base_model_name_or_path=base)


def with_base(adapter, base):
    edit_json(f"{adapter}/adapter_config.json", base_model_name_or_path=base)
    return parity.load_model(adapter)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_codes_and_scales_equal_those_of_bitsandbytes(name):
    gradatim("export", f"model.name={name}", NF4, "lora.rank=1", "data.length=4")
    ours = load_file(zipfile.ZipFile("output/step.gstep").extract("state.safetensors"))
    theirs = load_file(f"{name}-packed/model.safetensors")
    layers = [key.removesuffix(".weight.absmax") for key in theirs if key.endswith(".absmax")]
    assert len(layers) == sum(key.endswith(".nf4.codes") for key in ours) >= 8
    for layer in layers:
        codes, pairs = ours[f"{layer}.nf4.codes"].numpy(), theirs[f"{layer}.weight"].numpy()
        expected = np.hstack([pairs >> 4, pairs & 15]).ravel()
        assert (np.stack([codes >> 4, codes & 15]).ravel()[: expected.size] == expected).all()
        absmax = theirs[f"{layer}.weight.absmax"]
        assert ours[f"{layer}.nf4.scales"].flatten()[: len(absmax)].equal(absmax)


@pytest.mark.parametrize("name", ["llama", "gpt2", "nested"])
def test_ten_steps_on_a_packed_model_follow_peft_on_the_dequantized_one(name):
    save_adapter("ours", f"{name}-packed")
    save_adapter("theirs", f"{name}-wide")
    settings = {"text": Path("text.txt"), "length": 37, "batch": 3, "lr": 5e-3}
    ours = parity.train_with_gradatim(parity.Run("ours", **settings), Path("run"))
    theirs, trained = parity.train_with_transformers(parity.Run("theirs", **settings))
    for measure, error in parity.errors(ours, theirs).items():
        assert error <= parity.BOUNDS[measure], measure
    assert ours[-1]["loss"] < ours[0]["loss"] - 0.2

    gradatim("merge", "run/model", "merged", "--dtype", "f32")
    assert "quantization_config" not in json.loads(Path("merged/config.json").read_text())
    for saved in (parity.load_model("merged"), with_base("run/model", f"{name}-wide")):
        torch.testing.assert_close(saved(TOKENS).logits, trained(TOKENS).logits, atol=5e-3, rtol=0)


def test_quantizing_on_the_way_in_equals_a_packed_model_in_any_plan():
    gradatim("train", "model.name=llama-packed", "lora.rank=4", *DATA, "output=packed")
    plans = ["model.pure_modules=none", "model.scan_layers=true"]
    for i, plan in enumerate([*plans, "model.checkpoint_modules=LlamaDecoderLayer"]):
        gradatim(*TRAIN, plan, f"output={i}")
        assert_same_metrics(str(i), "packed")


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_model_with_a_vision_tower_or_a_delta_net_is_quantized(family):
    save_packed(Path("packed"), save_family(family))
    save_dequantized(Path("wide"), Path("packed"))
    for name, keys in {"model": [NF4], "packed": [], "wide": []}.items():
        gradatim("train", f"model.name={name}", *keys, "lora.rank=2", *DATA, f"output={name}-run")
    assert_same_metrics("model-run", "wide-run", rel=1e-4)
    assert_same_metrics("packed-run", "wide-run", rel=1e-4)
    gradatim("merge", "packed-run/model", "merged")
    _, problems = AutoModelForCausalLM.from_pretrained("merged", output_loading_info=True)
    assert not any(problems.values())


def test_the_files_decide_which_layers_are_packed():
    train = ["train", "model.name=nested-packed", "lora.rank=4", *DATA]
    gradatim(*train, "output=right")
    config = json.loads(Path("nested-packed/config.json").read_text())["quantization_config"]
    config["llm_int8_skip_modules"] = ["q_proj"]
    edit_json("nested-packed/config.json", quantization_config=config)
    gradatim(*train, "output=wrong")
    assert_same_metrics("wrong", "right")


def test_a_gpu_and_two_ranks_follow_the_cpu(monkeypatch):
    gradatim(*TRAIN, "train.batch=2")
    gradatim(*TRAIN, "train.batch=1", "cluster.ranks=2", "model.sharding=zero3", "output=ranks")
    assert_same_metrics("ranks", "output", rel=1e-4)
    use_gpu(monkeypatch)
    for precision, tolerance in {"f32": 1e-3, "bf16": 5e-2}.items():
        keys = ["device=cuda", f"train.precision={precision}", f"output={precision}"]
        gradatim(*TRAIN, "train.batch=2", *keys)
        assert_same_metrics(precision, "output", rel=tolerance)


def loss_of(name, *keys):
    out, _ = gradatim("eval", "--json", f"model.name={name}", *DATA[:2], *keys)
    return json.loads(out)["loss"]


def text_of(name, *keys):
    return gradatim(
        "generate", f"model.name={name}", "prompt=the", "temperature=0", "tokens=20", *keys
    )


def test_eval_and_generate_quantize_a_model_with_no_adapter():
    assert loss_of("llama", NF4) == pytest.approx(loss_of("llama-wide"), rel=1e-5)
    assert text_of("llama", NF4) == text_of("llama-packed") == text_of("llama-wide")
    assert text_of("llama", NF4) != text_of("llama")


def test_a_run_cannot_resume_with_its_weights_in_another_form():
    gradatim(*TRAIN, "train.save_every=2")
    more = [*TRAIN, "train.resume=true", "train.steps=3"]
    assert "model.quantize was nf4" in refusal(*more, "model.quantize=none")
    assert "Resuming after step 2" in "".join(gradatim(*more))


def test_an_adapter_keeps_the_base_that_it_was_trained_on():
    gradatim(*TRAIN, "lora.targets=q_proj", "output=run")
    gradatim(*TRAIN, "lora.targets=q_proj", "lora.merge=true", "output=whole")
    assert "dequantized" in gradatim("merge", "run/model", "merged", "--dtype", "f32")[1]
    merged = load_file("merged/model.safetensors")
    torch.testing.assert_close(load_file("whole/model/model.safetensors"), merged)

    assert text_of("run/model") == text_of("merged")
    assert loss_of("run/model") == pytest.approx(loss_of("merged"), rel=1e-5)

    Path("run/model/quantization_config.json").unlink()
    gradatim("merge", "run/model", "original")
    key = "model.layers.0.mlp.up_proj.weight"
    assert load_file("original/model.safetensors")[key].equal(
        load_file("llama/model.safetensors")[key]
    )


def test_random_weights_are_quantized_like_any_others():
    Path("llama/model.safetensors").unlink()
    unchanged = ["lora.merge=true", "optimizer.lr=0", "train.steps=1"]
    gradatim(*TRAIN, *unchanged, "model.quantize=none", "output=plain")
    gradatim(*TRAIN, *unchanged, "output=random")
    gradatim(*TRAIN, *unchanged, "model.name=plain/model", "output=stored")
    random, stored = (load_file(f"{run}/model/model.safetensors") for run in ("random", "stored"))
    torch.testing.assert_close(random, stored, atol=0, rtol=0)


@pytest.mark.parametrize(
    "keys",
    [
        "",
        "train.precision=bf16 model.checkpoint_modules=LlamaDecoderLayer",
        "model.scan_layers=true model.checkpoint_modules=LlamaDecoderLayer",
        "device=cuda train.precision=f32",
    ],
)
def test_one_weight_at_a_time_is_dequantized(keys):
    width = 1024
    sizes = {"hidden_size": width, "intermediate_size": width, "head_dim": width // 4}
    edit_json("llama/config.json", num_key_value_heads=4, **sizes)
    Path("llama/model.safetensors").unlink()
    explain = ["explain", "--json", "model.name=llama", NF4, "lora.rank=1", "data.length=2"]
    plan = json.loads(gradatim(*explain, *keys.split())[0])
    assert plan["parameters"] > 14 * width**2
    assert plan["input_bytes"] < 0.7 * 14 * width**2
    assert plan["arena_bytes"] < 1.5 * (2 if "bf16" in keys else 4) * width**2


def test_what_cannot_be_trained_gets_a_remedy():
    assert "add lora.rank=8" in refusal("train", "model.name=llama", NF4, *DATA)
    assert "add lora.rank=8" in refusal("train", "model.name=llama-packed", *DATA)
    xla = ["explain", "model.name=llama", NF4, "lora.rank=2", "device=xla", "--ir", "stablehlo"]
    assert "use cpu or cuda" in refusal(*xla)


@pytest.mark.parametrize(
    ("key", "value"),
    [("quant_method", "gptq"), ("load_in_4bit", False), ("bnb_4bit_quant_type", "fp4")],
)
def test_other_quantized_models_are_refused(key, value):
    config = json.loads(Path("llama-packed/config.json").read_text())["quantization_config"]
    edit_json("llama-packed/config.json", quantization_config=config | {key: value})
    message = refusal("explain", "model.name=llama-packed", "lora.rank=2")
    assert f"quantization_config.{key} is {json.dumps(value)}" in message
    assert "model.quantize=nf4" in message


@pytest.mark.parametrize(
    "part", ["", ".absmax", ".quant_map", ".nested_absmax", ".quant_state.bitsandbytes__nf4"]
)
def test_a_damaged_part_of_a_packed_weight_is_named(part):
    name = f"model.layers.0.mlp.up_proj.weight{part}"
    edit_weights("nested-packed", lambda weights: weights.update({name: weights[name][:-1]}))
    message = refusal("train", "model.name=nested-packed", "lora.rank=2", *DATA)
    assert f"model.safetensors: {name} " in message
