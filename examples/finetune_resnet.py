"""Fine-tune a pretrained ResNet-18 under a memory budget: by default a new last layer on a frozen backbone.

    rushlight run --budget 200MiB examples/finetune_resnet.py [FOLDER]
    rushlight run --budget 400MiB examples/finetune_resnet.py [FOLDER] --unfreeze

FOLDER has one subfolder of images for each class. Without it, the classes are shapes that this script draws.
It is plain PyTorch, and needs timm (see docs/libraries.md).
"""

import argparse
import random

import timm
import torch
from PIL import Image, ImageDraw
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, random_split
from torchvision.datasets import ImageFolder


class Shapes(Dataset):
    classes = ("circle", "square", "triangle")

    def __init__(self, transform, count=160):
        self.transform, self.count = transform, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        label, chance = index % len(self.classes), random.Random(index)
        dark, light = (tuple(chance.randrange(low, low + 112) for _ in "rgb") for low in (0, 144))
        image = Image.new("RGB", (224, 224), dark)
        circle = chance.randrange(80, 144), chance.randrange(80, 144), chance.randrange(30, 60)
        ImageDraw.Draw(image).regular_polygon(circle, (60, 4, 3)[label], chance.randrange(360), light)
        return self.transform(image), label


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    return sum((model(images).argmax(1) == labels).sum().item() for images, labels in loader) / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", metavar="FOLDER")
    parser.add_argument("--model", default="hf-hub:timm/resnet18.a1_in1k", help="any of timm's classifiers")
    parser.add_argument("--unfreeze", action="store_true", help="train every layer")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--output", metavar="FILE", help="where to save the weights")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = timm.create_model(options.model, pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = ImageFolder(options.folder, transform) if options.folder else Shapes(transform)
    training, held_out = random_split(dataset, [0.8, 0.2])
    training = DataLoader(training, options.batch_size, shuffle=True)
    held_out = DataLoader(held_out, options.batch_size)

    # A frozen layer saves nothing for backward, and has no gradient or optimizer state.
    model.requires_grad_(options.unfreeze)
    model.reset_classifier(len(dataset.classes))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=3e-4 if options.unfreeze else 1e-2)
    print(f"training {sum(map(torch.numel, trained)):,} parameters on {len(training.dataset):,} images")

    for epoch in range(1, options.epochs + 1):
        model.train(options.unfreeze)  # A frozen backbone keeps its batch statistics too.
        total = 0.0
        for images, labels in training:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(training):.4f}, held-out accuracy {accuracy(model, held_out):.0%}")

    if options.output:
        torch.save(model.state_dict(), options.output)


if __name__ == "__main__":
    main()
