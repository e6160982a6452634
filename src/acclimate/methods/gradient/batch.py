"""The images of one update, and the passes that a method may run on a selection of them."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from acclimate.methods.gradient.network import Network


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


class Batch:
    """`logits` are those from before the update. A selection is a tensor of row numbers.

    Later passes run on the selection alone, unless `coupled` batch statistics tie every image to the rest.
    """

    def __init__(self, network: Network, inputs: Tensor, logits: Tensor, coupled: bool, seed: int) -> None:
        self.network, self.inputs, self.logits, self.coupled = network, inputs, logits, coupled
        self.entropies = entropy(logits)
        self.classes = logits.shape[1]
        self.everything = torch.arange(len(inputs), device=inputs.device)
        self._random = torch.Generator().manual_seed(seed)

    def below(self, margin: float) -> Tensor:
        """The images whose entropy is under `margin` x ln(classes)."""
        return self.everything[self.entropies < margin * math.log(self.classes)]

    def passes(self, selection: Tensor, inputs: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Run the selection again. Yields places within it, and their logits."""
        inputs = self.inputs if inputs is None else inputs
        places = torch.arange(len(selection), device=selection.device)
        if self.coupled and len(selection):
            yield places, self.network(inputs, batch_statistics=True)[selection]
        elif len(selection):
            for chunk in places.split(self.network.images_per_pass):
                yield chunk, self.network(inputs[selection[chunk]])

    def backward(self, selection: Tensor, weights: Tensor | None = None) -> None:
        """Add the gradient of the selection's mean entropy, with weights that carry no gradient themselves."""
        for places, logits in self.passes(selection):
            losses = entropy(logits) if weights is None else weights[places] * entropy(logits)
            (losses.sum() / len(selection)).backward()

    @torch.no_grad()
    def plpd(self, selection: Tensor, tiles: int) -> Tensor:
        """How far each image's predicted class falls in probability once its tiles are shuffled."""
        drops, predicted = self.logits[selection].softmax(1).max(1)
        shuffled = shuffle_tiles(self.inputs, tiles, self._random)
        for places, logits in self.passes(selection, shuffled):
            drops[places] -= logits.softmax(1).gather(1, predicted[places, None])[:, 0]
        return drops

    def input_gradients(self, selection: Tensor, weights: Tensor | None = None) -> Tensor:
        """The norm of each image's entropy gradient with respect to its own standardised pixels.

        Given positive `weights`, the same pass also does the work of `backward`.
        """
        inputs = self.inputs.detach().requires_grad_()
        wanted = [inputs] if weights is None else [inputs, *self.network.parameters.values()]
        shares = (torch.ones_like(self.entropies[selection]) if weights is None else weights) / len(selection)
        for places, logits in self.passes(selection, inputs):
            (shares[places] * entropy(logits)).sum().backward(inputs=wanted)
        if inputs.grad is None:
            return self.entropies[:0]
        norms: Tensor = inputs.grad[selection].flatten(1).to(self.entropies.dtype).norm(dim=1)
        return norms / shares

    def narrow(self, selection: Tensor, weights: Tensor, kept: Tensor) -> None:
        """Turn the selection's mean gradient into that of the `kept` ones, by running the smaller part again."""
        count, dropped = int(kept.sum()), selection[~kept]
        gradients = [weight.grad for weight in self.network.parameters.values() if weight.grad is not None]
        if len(dropped) >= count or not all(gradient.isfinite().all() for gradient in gradients):
            self.network.module.zero_grad()
            self.backward(selection[kept], weights[kept])
        elif len(dropped):
            for gradient in gradients:
                gradient *= len(selection) / count
            self.backward(dropped, -weights[~kept] * len(dropped) / count)


def shuffle_tiles(images: Tensor, tiles: int, random: torch.Generator) -> Tensor:
    """Cut each of (n, channels, height, width) into `tiles` x `tiles` pieces, and permute them for each."""
    count, channels, *size = images.shape
    height, width = (side // tiles for side in size)
    fits = [height * tiles, width * tiles] == size
    if not fits:
        images = interpolate(images.float(), (height * tiles, width * tiles), mode="bilinear").to(images.dtype)
    pieces = images.reshape(count, channels, tiles, height, tiles, width).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    order = torch.rand(count, tiles**2, generator=random).argsort(1).to(images.device)
    pieces = pieces[torch.arange(count, device=images.device)[:, None], order].unflatten(1, (tiles, tiles))
    shuffled = pieces.permute(0, 3, 1, 4, 2, 5).reshape(images.shape)
    return shuffled if fits else interpolate(shuffled.float(), size, mode="bilinear").to(images.dtype)
