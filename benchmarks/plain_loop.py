"""The baseline: open_clip in float32 (float16 on a GPU) with list-based TDA caches, one image at a time.

    python benchmarks/plain_loop.py MODEL_FOLDER HEAD.npy IMAGE_FOLDER OUT.csv DEVICE

It is handed a finished text head and a local model, so its start-up is quicker than most users' would be.
"""

import csv
import math
import sys
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image


class ListTda:
    """Caches as lists per class, which are joined into matrices again for every image."""

    def __init__(self, head, device="cpu"):
        self.head, self.positive, self.negative = torch.tensor(head, device=device), {}, {}

    def step(self, feature):
        logits = 100 * self.head @ feature
        classes, label, probabilities = len(logits), int(logits.argmax()), logits.softmax(0)
        entropy = -(probabilities * logits.log_softmax(0)).sum()
        self.offer(self.positive, label, (entropy, feature), 3)
        if 0.2 < entropy / math.log2(classes) < 0.5:
            self.offer(self.negative, label, (entropy, feature, probabilities), 2)

        keys = torch.stack([entry[1] for entries in self.positive.values() for entry in entries])
        owners = torch.tensor([owner for owner, entries in self.positive.items() for _ in entries]).to(keys.device)
        logits = logits + 2 * (5 * (keys @ feature - 1)).exp() @ torch.nn.functional.one_hot(owners, classes).float()
        if doubtful := [entry for entries in self.negative.values() for entry in entries]:
            keys, stored = (torch.stack([entry[part] for entry in doubtful]) for part in (1, 2))
            logits = logits - 0.117 * (keys @ feature - 1).exp() @ ((stored > 0.03) & (stored < 1)).float()
        return logits

    @staticmethod
    def offer(cache, label, entry, capacity):
        cache[label] = sorted([*cache.get(label, []), entry], key=lambda entry: entry[0])[:capacity]


class PlainLoop:
    def __init__(self, model_folder, head, device="cpu"):
        model, _, self.transform = open_clip.create_model_and_transforms(f"local-dir:{model_folder}")
        self.runtime = device, torch.float32 if device == "cpu" else torch.float16
        self.model, self.method = model.eval().to(*self.runtime), ListTda(head, device)

    @torch.no_grad()
    def predict(self, image):
        pixels = self.transform(image if isinstance(image, Image.Image) else Image.open(image))
        feature = self.model.encode_image(pixels[None].to(*self.runtime), normalize=True)[0]
        return self.method.step(feature.float()).softmax(0).cpu()


if __name__ == "__main__":
    model_folder, head_file, images, output, device = sys.argv[1:]
    loop = PlainLoop(model_folder, np.load(head_file), device)
    with open(output, "w", newline="") as file:
        csv.writer(file).writerow(["source", "label", "confidence"])
        for path in sorted(Path(images).iterdir()):
            probabilities = loop.predict(path)
            csv.writer(file).writerow([path, int(probabilities.argmax()), float(probabilities.max())])
