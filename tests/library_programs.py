"""Small uses of other libraries, written against `torch`. test_libraries.py runs this file on both frameworks.

python library_programs.py RESULTS.json [PROGRAM...]
"""

import functools
import json
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import torch

# PyPI's torchvision cannot load its operators into a CPU build of PyTorch, and then fails to describe them.
if "rushlight" not in torch.__version__:
    torch.library.register_fake = lambda *args, **kwargs: lambda function: function


def trained(model, loss_of, optimizer=torch.optim.SGD):
    """The losses of two steps, so that the second shows the gradients."""
    optimizer, losses = optimizer(model.parameters(), lr=0.01), []
    for _ in range(2):
        optimizer.zero_grad()
        losses.append(loss_of(model))
        losses[-1].backward()
        optimizer.step()
    return losses


def classified(model, **options):
    images, labels = torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 2, 1])
    return trained(model, lambda model: torch.nn.functional.cross_entropy(model(images), labels), **options)


def torchvision_models(folder):
    from torchvision import models

    resnet = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3)
    shuffle = models.ShuffleNetV2([1, 1, 1], [8, 8, 16, 16, 32], num_classes=3)
    vit = models.VisionTransformer(32, 8, num_layers=1, num_heads=2, hidden_dim=16, mlp_dim=16, num_classes=3)
    return [classified(model.eval()) for model in (resnet, shuffle, vit)]


def torchvision_data(folder):
    from PIL import Image
    from torchvision import datasets, transforms, tv_tensors
    from torchvision.transforms import v2

    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 12, 14, 3), dtype=np.uint8)):
        (folder / str(index % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / str(index % 2) / f"{index}.png")

    results = []
    for kit, to_tensor in (transforms, [transforms.ToTensor()]), (v2, [v2.ToImage(), v2.ToDtype(torch.float32, True)]):
        steps = [kit.RandomHorizontalFlip(), *to_tensor, kit.RandomResizedCrop(8), kit.ColorJitter(0.3, 0.3, 0.3, 0.1)]
        steps += [kit.RandomRotation(20), kit.GaussianBlur(3), kit.Normalize([0.5] * 3, [0.2] * 3), kit.RandomErasing()]
        dataset = datasets.ImageFolder(folder, kit.Compose(steps))
        results += torch.utils.data.DataLoader(dataset, batch_size=2, shuffle=True)

    boxes = tv_tensors.BoundingBoxes([[1, 2, 5, 6]], format="XYXY", canvas_size=(12, 14))
    moved = v2.RandomHorizontalFlip(1)(tv_tensors.Image(torch.rand(3, 12, 14)), boxes)
    return results, moved, [type(each).__name__ for each in (*moved, moved[0] + 1, moved[0].clone())]


def timm_models(folder):
    import timm.optim
    import timm.utils

    optimizer = functools.partial(timm.optim.create_optimizer_v2, opt="lamb")
    names = {"test_resnet": {}, "test_efficientnet": {}, "test_convnext": {}, "test_vit": {"img_size": 32}}
    models = [timm.create_model(name, num_classes=3, **options).eval() for name, options in names.items()]
    average = timm.utils.ModelEmaV3(models[0], decay=0.5)
    losses = [classified(model, optimizer=optimizer) for model in models]
    average.update(models[0])
    return losses, average.module.get_classifier().weight


def safetensors_files(folder):
    from safetensors.torch import load, load_file, save, save_file

    dtypes = torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool
    tensors = {str(dtype): (torch.randn(2, 3) * 4).to(dtype) for dtype in dtypes}
    save_file(tensors, folder / "file")
    copies = load_file(folder / "file"), load(save(tensors))
    return (folder / "file").read_bytes().hex(), [[(str(c[key].dtype), c[key]) for key in tensors] for c in copies]


def language_model(folder, kind, **sizes):
    import transformers

    config = transformers.AutoConfig.for_model(kind, vocab_size=50, bos_token_id=1, eos_token_id=2, **sizes)
    task = transformers.AutoModelForMaskedLM if kind == "bert" else transformers.AutoModelForCausalLM
    task.from_config(config).save_pretrained(folder)
    model = task.from_pretrained(folder).train()
    tokens, mask = torch.randint(3, 50, (2, 6)), torch.tensor([[1] * 6, [0] * 2 + [1] * 4])
    labels = tokens.masked_fill(mask.cumsum(1) < 2, -100)
    results = trained(model, lambda model: model(tokens, attention_mask=mask, labels=labels).loss)
    model.gradient_checkpointing_enable()
    results += trained(model, lambda model: model(tokens, labels=tokens).loss)
    if model.can_generate():
        for options in {}, {"num_beams": 2}, {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2}:
            results += model.eval().generate(tokens, attention_mask=mask, max_new_tokens=4, pad_token_id=0, **options)
    return results


SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}


def transformers_gpt2(folder):
    return language_model(folder, "gpt2", **SIZES, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)


def transformers_bert(folder):
    dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return language_model(folder, "bert", **SIZES, intermediate_size=32, **dropout)


def transformers_llama(folder):
    return language_model(folder, "llama", **SIZES, intermediate_size=32, num_key_value_heads=2)


if __name__ == "__main__":
    results = {}
    for name in sys.argv[2:]:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            try:
                results[name] = globals()[name](Path(folder))
            except Exception:
                results[name] = traceback.format_exc()
    Path(sys.argv[1]).write_text(json.dumps(results, default=lambda tensor: tensor.tolist()))
