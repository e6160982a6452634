"""Time collections, examples and videos, and give the accuracy of what is timed.

python benchmarks/teaching.py caltech101-test default_job second_pass teach
python benchmarks/teaching.py caltech101-test video --clips bottle-detection.mp4 --baseline OLD_CHECKOUT/src
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
from harness import ACCLIMATE, Harness, command, forget_features, seconds_each, show

# In a process of its own, with the encoder loaded, for its peak memory. Each class is a cluster round its text.
SECOND_PASS = """
import collections.abc, os, sys, time, numpy as np
from acclimate import Classifier, Head
from acclimate.types import normalise
images, classes, path = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
random = np.random.default_rng(0)
head = normalise(random.standard_normal((classes, 512), np.float32))
labels = random.integers(classes, size=images)
with open(path, "wb") as file:
    for block in np.array_split(labels, 100):
        noise = random.standard_normal((len(block), 512), np.float32)
        file.write(normalise(head[block] + 0.3 * noise).astype(np.float16).tobytes())
class Rows(collections.abc.Sequence):
    # Handed over one at a time, as an encoder would.
    def __len__(self):
        return images
    def __getitem__(self, index):
        return np.frombuffer(os.pread(stored, 1024, 1024 * index), np.float16)
stored = os.open(path, os.O_RDONLY)
classifier = Classifier(map(str, range(classes)), head=Head(head))
list(classifier.predict_many([np.zeros((240, 320, 3), np.uint8)] * 32))
start = time.perf_counter()
collection = classifier.collect(Rows())
right = sum(prediction.index == label for prediction, label in zip(collection, labels))
open(path, "w").write(f"{time.perf_counter() - start} {right / images}")
"""


class Teaching(Harness):
    parts = ("default_job", "second_pass", "teach", "video")

    def classify(self, source, *arguments, again=False):
        """Seconds for the whole command, and its rows. Unless it is run `again`, no features are cached."""
        if not again:
            forget_features()
        output = self.work / "out.csv"
        seconds, _ = command(*ACCLIMATE, "classify", source, *self.settings, *arguments, "-o", output)
        return seconds, list(csv.DictReader(output.open()))

    def timed_with_accuracy(self, folder, *arguments, again=False):
        seconds, rows = self.classify(folder, *arguments, again=again)
        return seconds, 100 * np.mean([row["label"] == Path(row["source"]).resolve().parent.name for row in rows])

    def compare(self, name, contenders):
        folder, one = self.folder_of(name, self.files), self.folder_of(f"{name} warm-up", self.files[:1])
        for arguments in contenders.values():
            self.classify(one, *arguments)
        results = self.in_turns(*(lambda a=a: self.timed_with_accuracy(folder, *a) for a in contenders.values()))
        again = self.timed_with_accuracy(folder, *list(contenders.values())[-1], again=True)
        print(f"| {len(self.files):,} images | Seconds | Times the first | Accuracy |")
        for label, (seconds, accuracy) in zip([*contenders, "The last, again"], [*results, again], strict=True):
            print(f"| {label} | {seconds:.1f} | {seconds / results[0][0]:.2f} | {accuracy:.1f} |", flush=True)
        return results

    def default_job(self):
        self.compare("default", {"Frozen": ["--method=frozen"], "`--stream`": ["--stream"], "The default": []})

    def second_pass(self):
        """Synthetic features stand in for the folder, whose encoding is timed on the real one."""
        classifier = self.classifier("frozen")
        list(classifier.predict_many(self.files[:32]))
        encoding = seconds_each(lambda files: list(classifier.predict_many(files)), [self.files]) / len(self.files)
        print("| Images | Classes | Seconds | Share of the encoding time | Peak MiB | Accuracy |")
        for images in (1_000, 100_000):
            for classes in (10, 1_000):
                _, peak = command(sys.executable, "-c", SECOND_PASS, images, classes, self.work / "features")
                seconds, accuracy = map(float, (self.work / "features").read_text().split())
                share = seconds / (encoding * images)
                print(f"| {images:,} | {classes:,} | {seconds:.2f} | {share:.0%} | {peak:.0f} | {accuracy:.1%} |")

    def teach(self):
        """Each frame is answered and then corrected. The next answer takes the new example in."""
        classifier, files = self.classifier(), self.files[:100]
        list(map(classifier.predict, self.files[-20:]))
        plain = seconds_each(classifier.predict, files)
        start = time.perf_counter()
        for file in files:
            classifier.predict(file)
            classifier.teach(file, file.parent.name)
        taught = (time.perf_counter() - start) / len(files)
        assert all(classifier.predict(file).label == file.parent.name for file in files)
        show("One answer, against all that a correction adds", "ms", 1000 * plain, 1000 * (taught - plain))

    def video(self):
        for clip in self.clips:
            self.classify(clip, "--fps=0.1")
            (every, all_rows), (gated, rows) = self.classify(clip, "--every-frame"), self.classify(clip)
            same = np.mean([a["label"] == b["label"] for a, b in zip(all_rows, rows, strict=True)])
            show(f"{clip.name}, `--every-frame` against the default, same label {same:.1%}", "s", every, gated)
            if self.baseline:
                words = *ACCLIMATE, "classify", clip, *self.runtime, *self.class_list, "-o", self.work / "out.csv"
                earlier = {"PYTHONPATH": str(self.baseline), "ACCLIMATE_CACHE": str(self.work / "baseline")}
                command(*words, "--fps=0.1", **earlier)
                show(
                    f"{clip.name}, the earlier checkout against the default", "s", command(*words, **earlier)[0], gated
                )


if __name__ == "__main__":
    Teaching.main(__doc__)
