"""Each gradient method against a literal version of its paper: whole batches, one graph, no shortcuts."""

import copy
import math

import pytest
import torch
from support import tiny_network
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from acclimate import adapt
from acclimate.methods.gradient.batch import shuffle_tiles

LN_C = math.log(5)
RATE = 0.05
BATCHES = list(torch.randn(4, 40, 3, 8, 8, generator=torch.Generator().manual_seed(0)))


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


class Literal:
    """`gates` collects, for each gate, the share of images that passed, to show that a test exercises it."""

    def __init__(self, module):
        self.model = copy.deepcopy(module).eval().requires_grad_(False)
        for layer in self.model.modules():
            if isinstance(layer, nn.LayerNorm | nn.GroupNorm | nn.BatchNorm2d):
                layer.requires_grad_(True).train()
        self.weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.source = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self.optimiser = torch.optim.SGD(self.weights.values(), RATE, momentum=0.9)
        self.seen, self.gates, self.recent, self.fisher = 0, {}, None, None

    def gate(self, name, passed):
        self.gates.setdefault(name, []).append(passed.float().mean())
        return passed

    def descend(self, loss):
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    def plpd(self, images, logits):
        self.seen += len(images)
        with torch.no_grad():
            shuffled = self.model(shuffle_tiles(images, 4, torch.Generator().manual_seed(self.seen)))
            return (logits.softmax(1) - shuffled.softmax(1))[torch.arange(len(images)), logits.argmax(1)]

    def norm(self, images):
        return self.model(images)

    def tent(self, images):
        logits = self.model(images)
        self.descend(entropy(logits).mean())
        return logits

    def eata(self, images):
        if self.fisher is None:
            logits = self.model(BATCHES[0])
            slopes = torch.autograd.grad(cross_entropy(logits, logits.argmax(1)), list(self.weights.values()))
            self.fisher = {name: slope**2 for name, slope in zip(self.weights, slopes, strict=True)}
        logits = self.model(images)
        nats, p = entropy(logits), logits.softmax(1).detach()
        kept = self.gate("entropy", nats < 0.4 * LN_C)
        if self.recent is not None:
            kept = kept & self.gate("cosine", cosine_similarity(p, self.recent[None]) < 0.4)
        if not kept.any():
            return logits
        self.recent = p[kept].mean(0) if self.recent is None else 0.9 * self.recent + 0.1 * p[kept].mean(0)
        penalty = sum((self.fisher[name] * (w - self.source[name]) ** 2).sum() for name, w in self.weights.items())
        self.descend(((0.4 * LN_C - nats.detach()).exp() * nats)[kept].mean() + 2000 * penalty)
        return logits

    def sar(self, images):
        logits = self.model(images)
        first = self.gate("entropy", entropy(logits) < 0.4 * LN_C)
        slopes = torch.autograd.grad(entropy(logits)[first].mean(), list(self.weights.values()))
        length = sum(slope.square().sum() for slope in slopes).sqrt()
        for weight, slope in zip(self.weights.values(), slopes, strict=True):
            weight.data += 0.05 * slope / length
        nats = entropy(self.model(images))[first]
        self.optimiser.zero_grad()
        nats[self.gate("second", nats < 0.4 * LN_C)].mean().backward()
        for weight, slope in zip(self.weights.values(), slopes, strict=True):
            weight.data -= 0.05 * slope / length
        self.optimiser.step()
        return logits

    def deyo(self, images):
        logits = self.model(images)
        nats, plpd = entropy(logits), self.plpd(images, logits)
        kept = self.gate("entropy", nats < 0.5 * LN_C) & self.gate("plpd", plpd > 0.2)
        self.descend((((0.4 * LN_C - nats.detach()).exp() + plpd.exp()) * nats)[kept].mean())
        return logits

    def etage(self, images):
        images = images.clone().requires_grad_()
        logits = self.model(images)
        nats = entropy(logits)
        norms = torch.autograd.grad(nats.sum(), images, retain_graph=True)[0].flatten(1).norm(dim=1)
        kept = self.gate("entropy", nats < 0.5 * LN_C) & self.gate("gradient", norms < 1)
        self.descend(nats[kept & self.gate("plpd", self.plpd(images, logits) > 0.2)].mean())
        return logits

    def mint(self, images):
        if not self.seen:
            self.first, self.second, self.slopes = [], [], []
        self.seen += len(images)
        body, head = self.model[:-1], self.model[-1]

        def class_means(history):
            features, labels = (torch.cat(part) for part in zip(*history, strict=True))
            return torch.stack([features[labels == k].mean(0).nan_to_num() for k in range(5)]), features.mean(0)

        raw = body(images)
        z, labels = normalize(raw), head(raw).argmax(1)
        self.first.append((z.detach(), labels))
        means, overall = class_means(self.first)
        objective = sum(
            (((z[labels == k] - overall) ** 2).sum(1) - ((z[labels == k] - means[k]) ** 2).sum(1)).mean()
            for k in labels.unique()
        ) / len(labels.unique())
        self.slopes.append(torch.autograd.grad(objective, list(self.weights.values())))
        with torch.no_grad():
            for weight, *slopes in zip(self.weights.values(), *self.slopes, strict=True):
                weight += RATE * torch.stack(slopes).mean(0).sign()
            raw = body(images)
            self.second.append((normalize(raw), head(raw).argmax(1)))
            self.adapted = {name: weight.clone() for name, weight in self.weights.items()}
            for name, weight in self.weights.items():
                weight.copy_(self.source[name])
        share = self.seen / (self.seen + 100)
        rows = normalize((1 - share) * normalize(head.weight) + share * class_means(self.second)[0])
        return raw @ (head.weight.norm(dim=1, keepdim=True) * rows).T + head.bias


OPTIONS = {"eata": {"fisher_weight": 2000, "fisher_images": 40}, "etage": {"max_gradient": 1}, "mint": {"prior": 100}}
CASES = [(name, "layer") for name in ("tent", "eata", "sar", "deyo", "etage", "mint")]
CASES += [(name, "batch") for name in ("norm", "tent", "eata", "sar", "deyo", "mint")] + [("etage", "group")]


@pytest.mark.parametrize(("name", "norm"), CASES)
def test_logits_and_parameters_follow_the_paper(name, norm):
    module = tiny_network(norm)
    model, literal = adapt(module, name, preset="paper", learning_rate=RATE, **OPTIONS.get(name, {})), Literal(module)
    for images in BATCHES:
        torch.testing.assert_close(model(images), getattr(literal, name)(images), atol=2e-3, rtol=1e-3)
    expected = getattr(literal, "adapted", literal.weights)
    torch.testing.assert_close(model.method.network.parameters, expected, atol=1e-4, rtol=1e-3)
    assert name == "norm" or all(not torch.equal(expected[key], literal.source[key]) for key in expected)
    assert all(0 < torch.stack(shares).mean() < 1 for shares in literal.gates.values()), literal.gates


def test_clean_images_give_the_fisher_term_and_outlast_a_reset():
    from_stream = adapt(tiny_network(), "eata", preset="paper", learning_rate=RATE, **OPTIONS["eata"])
    from_clean = adapt(tiny_network(), "eata", preset="paper", learning_rate=RATE, fisher_weight=2000)
    from_clean.method.use_clean_images(BATCHES[:1])
    from_clean.method.reset()
    for images in BATCHES:
        torch.testing.assert_close(from_clean(images), from_stream(images))


def test_etages_defaults_take_balanced_adam_steps_and_pull_back_to_the_source():
    module = tiny_network()
    model, literal = adapt(module, "etage", update_size=40, max_gradient=1, guard=False), Literal(module)
    literal.optimiser, tally = torch.optim.Adam(literal.weights.values(), 0.001), torch.zeros(5)
    for images in BATCHES:
        model(images)
        images = images.clone().requires_grad_()
        logits = literal.model(images)
        nats, labels = entropy(logits), logits.argmax(1)
        norms = torch.autograd.grad(nats.sum(), images, retain_graph=True)[0].flatten(1).norm(dim=1)
        candidates = (nats < 0.5 * LN_C) & (literal.plpd(images, logits) > 0.2)
        tally = 0.9 * tally + labels.bincount(minlength=5)
        weights = 1 / (tally[labels] + 0.3 * tally.mean())
        literal.descend((weights / weights[candidates].mean() * nats)[candidates & (norms < 1)].mean())
        for name, weight in literal.weights.items():
            weight.data += 0.02 * (literal.source[name] - weight.data)
    torch.testing.assert_close(model.method.network.parameters, literal.weights, atol=1e-5, rtol=0)


def test_etage_keeps_sgd_on_batch_norm():
    default, sgd = (adapt(tiny_network("batch"), "etage", update_size=40, **o) for o in ({}, {"optimiser": "sgd"}))
    assert torch.equal(default(torch.cat(BATCHES)), sgd(torch.cat(BATCHES)))
    assert default.method.counts["updates"] == len(BATCHES)


def test_the_default_gradient_gate_ignores_the_scale_of_the_inputs():
    passed = []
    for scale in (1, 100):
        module = tiny_network()
        module[0].weight.data /= scale
        model = adapt(module, "etage", update_size=40, gradient_ratio=1.2)
        model(scale * torch.cat(BATCHES))
        passed.append(model.method.counts["gradient gate"])
    assert 0 < passed[0] == passed[1] < model.method.counts["plpd gate"]


def test_sar_resets_in_full_when_its_loss_nears_zero():
    model = adapt(tiny_network(), "sar", preset="paper", reset_below=10)
    model(BATCHES[0])
    assert [event.kind for event in model.method.events] == ["sar reset"]
    torch.testing.assert_close(model.method.network.tensors, model.method.network.source, atol=0, rtol=0)
    assert not any(key.startswith(("optimiser", "memory")) for key in model.method.state_dict())


@pytest.mark.parametrize(("size", "tiles"), [(8, 4), (12, 2)])
def test_tiles_are_permuted_whole_and_separately_for_each_image(size, tiles):
    side = size // tiles
    images = torch.arange(tiles**2.0).view(tiles, tiles).kron(torch.ones(side, side)).expand(9, 3, size, size)
    shuffled = shuffle_tiles(images, tiles, torch.Generator().manual_seed(0))
    corners = shuffled[:, 0, ::side, ::side]
    assert torch.equal(
        shuffled, corners.repeat_interleave(side, 1).repeat_interleave(side, 2)[:, None].expand_as(images)
    )
    assert all(sorted(tile.flatten().tolist()) == list(range(tiles**2)) for tile in corners)
    assert len(corners.unique(dim=0)) > 4
    assert shuffle_tiles(images[..., :7], tiles, torch.Generator()).shape == (9, 3, size, 7)
