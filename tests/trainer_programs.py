"""Small uses of Trainer, accelerate and peft, written against `torch`. test_trainer.py runs this on both frameworks.

    python trainer_programs.py FOLDER PROGRAM...

Each program gets a folder of its own in FOLDER, and leaves there `result.json`, or `error.txt`.
"""

import contextlib
import functools
import io
import json
import os
import re
import runpy
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

# PyPI's torchvision cannot be imported with a CPU build of PyTorch, and transformers imports it if it is there.
sys.modules.update(torchvision=None, timm=None)
# ruff: noqa: E402

import accelerate
import numpy as np
import peft
import tokenizers
import torch
import transformers
from transformers import AutoModelForCausalLM

EXAMPLE = Path(__file__).parents[1] / "examples" / "finetune_lora.py"
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 64}
VOCABULARY = {"vocab_size": 257, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
KINDS = {
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": {"intermediate_size": 32, "num_key_value_heads": 2},
}


def tiny(kind, dtype=torch.float32, **changes):
    """Its weights are large enough for an adapter to move the loss."""
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.2, **SIZES | VOCABULARY | KINDS[kind] | changes
    )
    return AutoModelForCausalLM.from_config(config).to(dtype)


def adapted(model, **options):
    lora = peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=model.config.model_type == "gpt2", **options)
    return peft.get_peft_model(model, lora)


def samples(count, length=8):
    rows = np.random.default_rng(count).integers(3, 12, (count, length)).tolist()
    return [{"input_ids": row, "labels": row} for row in rows]


def trainer_of(model, folder, train_dataset=None, compute_metrics=None, **options):
    usual = {"max_steps": 4, "per_device_train_batch_size": 2, "per_device_eval_batch_size": 2, "learning_rate": 0.02}
    usual |= {"logging_steps": 1, "disable_tqdm": True, "use_cpu": not torch.cuda.is_available()}
    arguments = transformers.TrainingArguments(str(folder), **usual | options)
    data = {"train_dataset": train_dataset or samples(12), "eval_dataset": samples(5)}
    trainer = transformers.Trainer(model, arguments, compute_metrics=compute_metrics, **data)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def logged(trainer):
    names = "loss", "grad_norm", "learning_rate", "eval_loss", "eval_accuracy"
    return [[entry[name] for name in names if name in entry] for entry in trainer.state.log_history[:-1]]


def trained(model, folder, checkpoint=None, **options):
    trainer = trainer_of(model, folder, **options)
    trainer.train(checkpoint and str(checkpoint))
    return logged(trainer)


def prompt():
    return torch.tensor([[3, 4, 5, 6, 7, 8]])


def logits(model):
    return model(input_ids=prompt()).logits[0, -1, :5].tolist()


# Trainer


def accumulating_and_clipping(folder):
    options = {"gradient_accumulation_steps": 2, "max_grad_norm": 0.1, "weight_decay": 0.1, "warmup_steps": 1}
    return [trained(tiny(kind), folder, **options) for kind in KINDS]


def adafactor(folder):
    return trained(tiny("llama"), folder, optim="adafactor")


def activation_checkpointing(folder):
    return trained(adapted(tiny("llama")), folder, activation_checkpointing=True)


def loader_workers(folder):
    return trained(tiny("gpt2"), folder, dataloader_num_workers=2)


def streamed_data(folder):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(samples(6))

    return trained(tiny("gpt2"), folder, train_dataset=Stream())


def in_bfloat16(model, folder, **options):
    """The losses alone, since rounding moves the norm of a tiny model's gradient by percents."""
    seen = set()
    model.get_output_embeddings().register_forward_hook(lambda layer, given, result: seen.add(result.dtype))
    history = trained(model, folder, **options)
    assert seen == {torch.bfloat16}
    return [loss for loss, *_ in history]


def bfloat16_autocast(folder):
    return [in_bfloat16(tiny(kind), folder, bf16=True) for kind in KINDS]


def bfloat16_weights(folder):
    return [
        in_bfloat16(model, folder) for model in (tiny("gpt2", torch.bfloat16), adapted(tiny("llama", torch.bfloat16)))
    ]


def evaluating_and_keeping_the_best(folder):
    def accuracy(outcome):
        return {"accuracy": float((outcome.predictions.argmax(-1)[:, :-1] == outcome.label_ids[:, 1:]).mean())}

    # Asking for the worst loss makes the best checkpoint an early one.
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = trainer_of(
        tiny("gpt2"), folder, None, accuracy, eval_strategy="steps", eval_steps=2, save_steps=2, **best
    )
    trainer.train()
    history, outcome = logged(trainer), trainer.predict(samples(5))
    assert outcome.metrics["test_loss"] == trainer.state.best_metric != history[-1][0]
    return history, outcome.predictions[:, -1, :3].tolist(), sorted(os.listdir(trainer.state.best_model_checkpoint))


# NEFTune draws noise, so these follow each other only if the generator's state is restored too.
RESUMED = {"max_steps": 8, "save_steps": 3, "neftune_noise_alpha": 20.0}
MODELS = {"whole": lambda: tiny("gpt2"), "lora": lambda: adapted(tiny("llama"))}


def uninterrupted(folder):
    return [trained(model(), folder / name, **RESUMED) for name, model in MODELS.items()]


def resumed_from_the_other_framework(folder):
    other = folder.parents[1] / ("theirs" if "rushlight" in torch.__version__ else "ours") / "uninterrupted"
    deadline = time.monotonic() + 300
    while not any(other.glob("*.*")) and time.monotonic() < deadline:
        time.sleep(0.1)
    arguments = torch.load(other / "whole/checkpoint-3/training_args.bin", weights_only=False)
    assert (arguments.max_steps, arguments.device) == (8, torch.device("cpu"))
    return [trained(model(), folder, other / name / "checkpoint-3", **RESUMED) for name, model in MODELS.items()]


def spread_out(folder):
    """The same four samples a step, however many ranks share them."""
    size = 4 // int(os.environ.get("WORLD_SIZE", 1))
    options = {"per_device_train_batch_size": size, "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    options |= {"per_device_eval_batch_size": 1, "ddp_find_unused_parameters": False}
    whole = trained(adapted(tiny("llama")), folder, **options)
    trainer = trainer_of(adapted(tiny("llama")), folder, **options)
    trainer.train(str(folder / "checkpoint-2"))
    assert logged(trainer) == whole
    return whole, trainer.model.device.type, trainer.args.world_size


# peft


def adapters(folder):
    results = []
    for kind, options in ("gpt2", {}), ("llama", {"use_dora": True}):
        model = adapted(tiny(kind), **options)
        results += trained(model, folder), logits(model.eval())
        with model.disable_adapter():
            assert logits(model) == logits(tiny(kind)) != results[-1]
        model.save_pretrained(folder / kind)
        loaded = peft.PeftModel.from_pretrained(tiny(kind), folder / kind)
        assert logits(loaded) == results[-1]
        results += loaded.generate(input_ids=prompt(), max_new_tokens=4).tolist(), logits(loaded.merge_and_unload())
    return results


def swapping_in_a_larger_adapter(folder):
    from peft.utils.hotswap import hotswap_adapter

    larger, model = (adapted(tiny("llama"), r=rank, lora_alpha=rank, init_lora_weights=False) for rank in (8, 4))
    larger.save_pretrained(folder)
    hotswap_adapter(model, folder, "default")
    assert logits(model) == logits(larger)
    return logits(model)


# accelerate


def own_loop(folder):
    accelerator, model = accelerate.Accelerator(gradient_accumulation_steps=2), tiny("llama")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(samples(8), 2, shuffle=True, collate_fn=transformers.default_data_collator)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)

    def epoch():
        for batch in loader:
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            yield loss.item()

    first = list(epoch())
    accelerator.save_state(folder)
    second = list(epoch())
    accelerator.load_state(folder)
    assert list(epoch()) == second
    return first, second


def device_maps(folder):
    model = tiny("gpt2")
    model.save_pretrained(folder / "model")
    with accelerate.init_empty_weights():
        empty = AutoModelForCausalLM.from_config(model.config)
    empty.tie_weights()
    assert empty.device.type == "meta"
    places = accelerate.infer_auto_device_map(empty, {"cpu": 40_000}, no_split_module_classes=["GPT2Block"])
    assert set(places.values()) == {"cpu", "disk"}, places
    spread = accelerate.load_checkpoint_and_dispatch(empty, str(folder / "model"), places, offload_folder=folder / "a")
    with contextlib.suppress(RuntimeError):
        spread.to("cpu", torch.float32)
        raise AssertionError("a model that is partly on disk was moved")
    load = functools.partial(AutoModelForCausalLM.from_pretrained, folder / "model", offload_folder=folder / "b")
    return places, logits(spread), logits(load(device_map=places)), logits(load(device_map="auto"))


# Budgets, which only Rushlight has


def with_and_without_a_budget(folder):
    def outcome():
        model = adapted(tiny("gpt2", torch.bfloat16, num_hidden_layers=4, resid_pdrop=0.1), lora_dropout=0.1)
        torch.memory.reset_peak_stats()
        history = trained(model, folder, train_dataset=samples(64, 64), per_device_train_batch_size=32, max_steps=2)
        return history, [each.tolist() for each in peft.get_peft_model_state_dict(model).values()]

    free, peak = outcome(), torch.memory.stats().peak_allocated
    with torch.memory.budget(peak * 3 // 4):
        return free, outcome(), torch.memory.stats().peak_allocated / peak


def finding_a_batch_size(folder):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"per_device_train_batch_size": 64, "auto_find_batch_size": True, "max_steps": 1}
    trainer = trainer_of(tiny("gpt2"), folder, samples(64, 64), **options)
    with torch.memory.budget("3MiB", device):
        trainer.train()
    return trainer.state.train_batch_size, trainer.state.global_step


# The example


def run_example(folder, content, *words):
    """The losses that it prints, or its complaint."""
    if not (folder / "model").exists():
        letters = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
        vocabulary = {letter: index for index, letter in enumerate(letters)}
        transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder / "model")
        tiny("gpt2", resid_pdrop=0.1, attn_pdrop=0.1).save_pretrained(folder / "model")
    text, printed = folder / "my text.txt", io.StringIO()
    text.unlink(missing_ok=True)
    if content is not None:
        text.write_bytes(content)
    usual = ["--model", folder / "model", "--output", folder / "output", "--steps", 3, "--length", 16, "--dropout", 0]
    with (
        mock.patch("sys.argv", [str(word) for word in (EXAMPLE, text, *usual, *words)]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        try:
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        except SystemExit:
            return printed.getvalue().rpartition("error: ")[2]
    assert (folder / "output" / "adapter_model.safetensors").exists()
    return [float(loss) for loss in re.findall(r"(?:'loss': '|held-out loss )([\d.]+)", printed.getvalue())]


TEXT = "A café's lamp,\nlit with rushes.\n" * 8


def example(folder):
    return run_example(folder, TEXT.encode())


def example_on_other_files(folder):
    windows = TEXT.replace("\n", "\r\n")
    files = windows.encode("utf-8-sig"), windows.encode("utf-16"), TEXT.replace("\n", "\r").encode()
    return [run_example(folder / str(number), each) for number, each in enumerate(files)]


def example_resumed(folder):
    whole = run_example(folder, TEXT.encode(), "--dropout", 0.2, "--save-steps", 2)
    (folder / "output/checkpoint-3").rename(folder / "lost")
    return whole, run_example(folder, TEXT.encode(), "--dropout", 0.2, "--resume")


def example_on_bad_input(folder):
    (folder / "used/checkpoint-2").mkdir(parents=True)
    files = None, b"", b"Too short.", *(TEXT.encode(each) for each in ("latin-1", "utf-16-le", "utf-32"))
    options = [["--resume"], ["--length", 65], ["--length", 1], ["--steps", 0], ["--dropout", 1], ["--model", "./no"]]
    options += ["--output", EXAMPLE], ["--output", folder / "used"], ["--output", folder / "used", "--resume"]
    return [run_example(folder, each) for each in files] + [run_example(folder, TEXT.encode(), *o) for o in options]


def main(root, *names):
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    for name in names:
        folder = Path(root, name)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with mock.patch.dict(os.environ):
                result = json.dumps(globals()[name](folder))
        except Exception:
            (folder / "error.txt").write_text(traceback.format_exc())
        else:
            if os.environ.get("RANK", "0") == "0":
                (folder / "result.json").write_text(result)
        # accelerate keeps its settings for the whole process.
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerate.state.GradientState._reset_state()


if __name__ == "__main__":
    main(*sys.argv[1:])
