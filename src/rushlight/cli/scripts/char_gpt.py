"""A small character-level GPT in plain PyTorch. `rushlight demo` runs this very file.

python char_gpt.py TEXT_FILE [STEPS]           # on PyTorch
rushlight run char_gpt.py TEXT_FILE [STEPS]    # on Rushlight
"""

import collections
import math
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

CONTEXT, WIDTH, DEPTH, HEADS = 64, 64, 6, 4
LEARNING_RATE = 3e-3
MOST_SYMBOLS = 256


class Corpus:
    """A text, at one byte for each character. If it has too many different ones, the rarest share a symbol."""

    def __init__(self, text):
        common = [character for character, _ in collections.Counter(text).most_common()]
        self.alphabet = common if len(common) <= MOST_SYMBOLS else [*common[: MOST_SYMBOLS - 1], "\ufffd"]
        symbols = {ord(character): min(rank, MOST_SYMBOLS - 1) for rank, character in enumerate(common)}
        self.symbols = text.translate(symbols).encode("latin-1")

    def batch(self, size):
        starts = torch.randint(len(self.symbols) - CONTEXT, (size,)).tolist()
        windows = torch.tensor([list(self.symbols[start : start + CONTEXT + 1]) for start in starts])
        return windows[:, :-1], windows[:, 1:]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def attend(self, x):
        batch, length, _ = x.shape
        q, k, v = (part.view(batch, length, HEADS, -1).transpose(1, 2) for part in self.qkv(x).split(WIDTH, dim=2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(batch, length, WIDTH))

    def forward(self, x):
        x = x + self.attend(self.norm(x))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, symbols):
        super().__init__()
        self.tokens, self.places = nn.Embedding(symbols, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, symbols)
        nn.init.normal_(self.tokens.weight, std=0.1)
        nn.init.normal_(self.places.weight, std=0.1)

    def forward(self, text):
        x = self.tokens(text) + self.places(torch.arange(text.size(1)))
        return self.head(self.norm(self.blocks(x)))


def new_model(corpus):
    """Seeded, so that every run starts from the same weights and sees the same batches."""
    torch.manual_seed(0)
    return GPT(len(corpus.alphabet))


def train(model, corpus, steps, seconds=math.inf, batch_size=16):
    """Yield each step's loss and the share of the training that is done, until the steps or the seconds run out."""
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99))
    start, step, done = time.monotonic(), 0, 0.0
    while done < 1:
        step += 1
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / 20, 1, 2 * (1 - done))
        given, wanted = corpus.batch(batch_size)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(given).flatten(0, 1), wanted.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        done = min(1, max(step / steps, (time.monotonic() - start) / seconds))
        yield loss.item(), done


@torch.no_grad()
def generate(model, corpus, length=400, temperature=0.7):
    """Go on from the start of the text, and return what was added."""
    symbols = list(corpus.symbols[:CONTEXT])
    for _ in range(length):
        logits = model(torch.tensor([symbols[-CONTEXT:]]))[0, -1]
        symbols.append(torch.multinomial(F.softmax(logits / temperature, dim=0), 1).item())
    return "".join(corpus.alphabet[symbol] for symbol in symbols[CONTEXT:])


def main(path, steps="1000"):
    with open(path, encoding="utf-8") as file:
        corpus = Corpus(file.read())
    model = new_model(corpus)
    for step, (loss, _) in enumerate(train(model, corpus, int(steps)), 1):
        print(f"step {step}: loss {loss:.6f}")
    print(generate(model, corpus))


if __name__ == "__main__":
    main(*sys.argv[1:])
