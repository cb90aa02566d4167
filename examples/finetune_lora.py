"""Fine-tune GPT-2 on a text file with LoRA, in bfloat16, through Hugging Face's Trainer.

    rushlight run examples/finetune_lora.py TEXT_FILE

It is plain PyTorch, so `python` runs it too. It needs transformers, accelerate and peft: see docs/finetuning.md.
"""

import argparse
import codecs
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed
from transformers.pytorch_utils import Conv1D
from transformers.trainer_utils import get_last_checkpoint


def count(word):
    if int(word) < 1:
        raise argparse.ArgumentTypeError(f"{word} is less than 1")
    return int(word)


def read_text(path):
    """Editors save UTF-8 with or without a byte-order mark, and UTF-16 with one. Lines may end in any way."""
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    if "\0" in text:
        raise UnicodeError("a wider encoding, or no text at all")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", metavar="TEXT_FILE", type=Path, help="its end is held out for evaluation")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="of the frozen weights")
    parser.add_argument("--steps", type=count, default=20)
    parser.add_argument("--batch-size", type=count, default=4)
    parser.add_argument("--length", type=count, default=512, help="tokens in each sample")
    parser.add_argument("--dropout", type=float, default=0.1, help="in the model and in the adapter")
    parser.add_argument("--output", metavar="FOLDER", type=Path, default="lora-output", help="adapter and checkpoints")
    parser.add_argument("--save-steps", type=count, default=10, help="steps between checkpoints")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint in the output folder")
    options = parser.parse_args()

    if not 0 <= options.dropout < 1:
        parser.error("--dropout must be at least 0, and less than 1")
    if options.output.exists() and not options.output.is_dir():
        parser.error(f"--output must be a folder, and {options.output} is a file")
    checkpoint = options.output.exists() and get_last_checkpoint(options.output)
    if options.resume and not checkpoint:
        parser.error(f"there is no checkpoint in {options.output} to resume from")
    if options.resume and not Path(checkpoint, "trainer_state.json").exists():
        parser.error(f"{checkpoint} was left unfinished: delete it, to resume from the one before")
    if checkpoint and not options.resume:  # Two runs' checkpoints in one folder could not be told apart.
        parser.error(f"{options.output} holds an earlier run: give --resume, or another --output")
    try:
        text = read_text(options.file)
    except OSError as error:
        parser.error(f"cannot read {options.file}: {error.strerror}")
    except UnicodeError:
        parser.error(f"cannot read {options.file}: save it as UTF-8 text")

    try:
        tokenizer = AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}, either as a folder or from the Hub: {error}")
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    samples = [{"input_ids": ids, "labels": ids} for ids in tokens.split(options.length) if len(ids) == options.length]
    if len(samples) < 2:
        parser.error(
            f"{options.file} has {len(tokens)} tokens, and one sample to train on and one to evaluate on need "
            f"{2 * options.length}: give a longer text, or a smaller --length"
        )
    held_out = min(max(1, len(samples) // 10), 2 * options.batch_size)

    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype))
    longest = getattr(model.config, "max_position_embeddings", options.length)
    if not 2 <= options.length <= longest:
        parser.error(f"--length must be from 2 to {longest} for {options.model}")
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = options.dropout
    is_transposed = any(isinstance(module, Conv1D) for module in model.modules())  # As GPT-2's weights are.
    lora = LoraConfig(task_type="CAUSAL_LM", lora_alpha=16, lora_dropout=options.dropout, fan_in_fan_out=is_transposed)
    model = get_peft_model(model, lora)
    model.print_trainable_parameters()

    arguments = TrainingArguments(
        output_dir=str(options.output),
        max_steps=options.steps,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        learning_rate=1e-3,
        logging_steps=1,
        save_steps=options.save_steps,
        use_cpu=not torch.cuda.is_available(),  # Without it, several ranks on a CPU would each train alone.
    )
    trainer = Trainer(model, arguments, train_dataset=samples[:-held_out], eval_dataset=samples[-held_out:])
    trainer.train(resume_from_checkpoint=options.resume)
    print(f"held-out loss {trainer.evaluate()['eval_loss']:.4f}")
    trainer.save_model()
    print(f"saved the adapter in {options.output}")


if __name__ == "__main__":
    main()
