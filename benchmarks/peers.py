"""Compare a base install with a stock ONNX Runtime export of the same CLIP, each in a fresh environment.

python benchmarks/peers.py caltech101-test --framing centre

The export is float32, as fastembed's CLIP is. It is handed the text head, so it carries no text tower or tokenizer.
"""

import csv
import subprocess
import sys

import numpy as np
import torch
from harness import HERE, Harness, command, forget_features, show
from install import megabytes

from acclimate.models.checkpoint import resolve

_MIN_AGREEMENT = 0.9  # Below it, the two sides are not doing the same job.


def environment(folder, *packages):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", *packages], check=True)
    return folder


def labels(table):
    with table.open(newline="") as file:
        return np.array([row["label"] for row in csv.DictReader(file)])


class Peers(Harness):
    parts = ("onnx",)

    def export(self):
        """The tower, and all else that the peer's loop needs."""
        exporter = self.work / "exporter"
        install = "-m", "pip", "install", "--quiet", "--target", exporter, "onnxscript"
        subprocess.run([sys.executable, *install], check=True)
        sys.path.append(str(exporter))
        checkpoint, tower, settings = resolve(self.model), self.work / "tower.onnx", self.work / "settings.npz"
        size = checkpoint.preprocessing.size
        mean, std = np.float32([checkpoint.preprocessing.mean, checkpoint.preprocessing.std])
        torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no such operator.
        inputs = {"input_names": ["images"], "dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}]}
        torch.onnx.export(checkpoint.visual, (torch.zeros(2, 3, size, size),), tower, **inputs)
        head = self.classifier("frozen").head.weights
        np.savez(settings, head=head, classes=self.classes, size=size, mean=mean, std=std)
        return tower, settings

    def onnx(self):
        peer = environment(self.work / "peer", "onnxruntime", "numpy", "pillow")
        base = environment(self.work / "base", HERE.parent.resolve())
        show("The environment, without the model", "MB", megabytes(peer), megabytes(base))
        model = self.export()

        def theirs(folder):
            loop = peer / "bin" / "python", HERE / "onnx_loop.py"
            return command(*loop, *model, folder, self.work / "peer.csv", PYTHONPATH="")

        def ours(folder, method):
            options = *self.settings, "--method", method, "--output", self.work / f"{method}.csv"
            (self.work / f"{method}.csv").unlink(missing_ok=True)
            forget_features()
            return command(base / "bin" / "acclimate", "classify", folder, *options, PYTHONPATH="")

        def compare(folder):
            """Rows for the peer, `frozen` and `auto`; columns for seconds and peak memory."""
            return self.in_turns(lambda: theirs(folder), lambda: ours(folder, "frozen"), lambda: ours(folder, "auto"))

        one, many = self.folder_of("one", self.files[:1]), self.folder_of("many", self.files)
        ours(one, "auto")  # Fills the cache, as the export was made beforehand.
        first, whole = compare(one), compare(many)
        rates = (len(self.files) - 1) / (whole - first)[:, 0]
        for row, method in enumerate(("frozen", "auto"), start=1):
            show(f"`{method}`, start to first answer", "s", first[0, 0], first[row, 0])
            show(f"`{method}`, peak memory", "MiB", whole[0, 1], whole[row, 1])
            print(f"| `{method}`, images a second | {rates[0]:.1f} | {rates[row]:.1f} | {rates[row] / rates[0]:.2f}x |")
        self.check_answers()

    def check_answers(self):
        truth = [file.parent.name for file in self.files]
        theirs, ours = labels(self.work / "peer.csv"), labels(self.work / "frozen.csv")
        same = (theirs == ours).mean()
        print(f"| Accuracy; same label {same:.1%} | {(theirs == truth).mean():.1%} | {(ours == truth).mean():.1%} | |")
        if same < _MIN_AGREEMENT:
            sys.exit("The two sides disagree, so these figures compare nothing. Try --framing centre.")


if __name__ == "__main__":
    Peers.main(__doc__)
