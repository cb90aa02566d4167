"""Fine-tune every weight of a pretrained DistilGPT2 on a text, under a memory budget.

    rushlight run --budget 1800MiB examples/finetune_gpt2.py [TEXT_FILE]

Without a file, it learns from Python's help topics. It is plain PyTorch, and needs transformers (see
docs/libraries.md).
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", metavar="TEXT_FILE", type=Path, help="in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--context", type=int, default=256, help="tokens in each sample")
    parser.add_argument("--prompt", default="A function definition")
    parser.add_argument("--output", metavar="FOLDER", help="where to save the model")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = options.file.read_text("utf-8") if options.file else "\n".join(topics.values())
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < options.context:
        parser.error(f"the text has {len(tokens)} tokens, and a sample needs {options.context}")

    model = AutoModelForCausalLM.from_pretrained(options.model).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step in range(1, options.steps + 1):
        starts = torch.randint(len(tokens) - options.context + 1, (options.batch_size, 1))
        batch = tokens[starts + torch.arange(options.context)]
        loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.4f}")

    prompt = tokenizer(options.prompt, return_tensors="pt")
    written = model.eval().generate(**prompt, max_new_tokens=40, do_sample=True, pad_token_id=tokenizer.eos_token_id)
    print(tokenizer.decode(written[0]))

    if options.output:
        model.save_pretrained(options.output)
        tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
