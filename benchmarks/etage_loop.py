"""Run ETAGE over some pixels, as a `literal` loop or as `ours`, in `fp32` or `bf16`. Called by speed.py.

python benchmarks/etage_loop.py MODEL CLASSES DEVICE PIXELS.npy SIDE PRECISION OUT.npz
"""

import functools
import math
import sys
import time

import numpy as np
import torch

from acclimate import Classifier
from acclimate.encoders.torch.encoder import HeadedTower, PixelTower
from acclimate.methods.gradient.batch import entropy, shuffle_tiles
from acclimate.models.checkpoint import resolve
from acclimate.models.heads import class_head
from acclimate.models.prompts import check_classes, check_templates

BATCH, RATE, MAX_GRADIENT = 64, 0.001, 10.24


def literal(tower, head, device, pixels, lowered):
    """One graph over the whole batch, a backward pass for the input gradients, and another for the update."""
    model = HeadedTower(tower.tower, head).to(device)
    norms = [layer.requires_grad_(True) for layer in model.modules() if isinstance(layer, torch.nn.LayerNorm)]
    optimiser = torch.optim.SGD([weight for layer in norms for weight in layer.parameters()], RATE, momentum=0.9)
    labels, kept = [], 0
    for index, batch in enumerate(torch.tensor(pixels).split(BATCH), start=1):
        images = tower.standardise(batch.to(device)).requires_grad_()
        with torch.autocast(device, torch.bfloat16, lowered):
            logits = model(images).float()
        nats = entropy(logits)
        gradients = torch.autograd.grad(nats.sum(), images, retain_graph=True)[0].flatten(1).norm(dim=1)
        first = (nats < 0.5 * math.log(logits.shape[1])) & (gradients < MAX_GRADIENT)
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, lowered):
            shuffled = model(shuffle_tiles(images, 4, torch.Generator().manual_seed(index * BATCH))[first]).float()
        drops = (logits[first].softmax(1) - shuffled.softmax(1)).gather(1, logits[first].argmax(1, keepdim=True))
        if len(chosen := nats[first][drops[:, 0] > 0.2]):
            optimiser.zero_grad()
            chosen.mean().backward()
            optimiser.step()
        labels, kept = labels + logits.argmax(1).tolist(), kept + len(chosen)
        del logits, nats, chosen, drops
    return labels, kept


def ours(classifier, pixels):
    labels = [prediction.index for prediction in classifier.predict_many(pixels)]
    return labels, classifier.method.counts["gradient gate"]


if __name__ == "__main__":
    model, classes, device, pixel_file, side, precision, output = sys.argv[1:]
    pixels = np.load(pixel_file)
    if side == "ours":
        options = {"preset": "paper", "learning_rate": RATE, "max_gradient": MAX_GRADIENT}
        settings = {"device": device, "precision": precision, "options": options, "batch_size": BATCH}
        classifier = Classifier(classes.split(","), model, "etage", **settings)
        run = functools.partial(ours, classifier, pixels)
    else:
        checkpoint = resolve(model)
        head = class_head(checkpoint, check_classes(classes.split(",")), check_templates(None))
        tower = PixelTower(checkpoint.network.visual, checkpoint.preprocessing).to(device)
        run = functools.partial(literal, tower, head, device, pixels, precision == "bf16")
    start = time.perf_counter()
    labels, kept = run()
    np.savez(output, ms=1000 * (time.perf_counter() - start) / len(pixels), labels=labels, kept=kept)
