"""Text to tokens, as open_clip and transformers do it, through the `tokenizers` library."""

import functools
import gzip
import html
import json
import string
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from acclimate.models.files import TOKENIZER, TOKENIZER_CONFIG

_CLIP_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_END_OF_WORD = "</w>"
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SAMPLED_TOKENS = 1_000
# Of the tokens of CLIP and SigLIP, 0.5% are in other scripts. Of the multilingual SigLIP 2's, 25% are.
_MULTILINGUAL_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """`encode` gives a text's tokens with any start and end tokens, uncut and unpadded.

    The model reads `length` tokens, and `padding` fills a shorter text.
    """

    encode: Callable[[str], list[int]]
    length: int
    padding: int
    vocabulary: Any = None

    @classmethod
    def of(cls, vocabulary: Any, clean: Callable[[str], str], length: int, padding: int = 0) -> Tokenizer:
        """From a `tokenizers.Tokenizer`, and what is done to a text before it."""
        return cls(functools.partial(_encode, vocabulary, clean), length, padding, vocabulary)

    def padded(self, tokens: list[int]) -> list[int]:
        return tokens + [self.padding] * (self.length - len(tokens))

    @functools.cached_property
    def latin_only(self) -> bool:
        """Whether the vocabulary shows that the model learned next to nothing in other scripts."""
        if self.vocabulary is None:
            return False
        size = self.vocabulary.get_vocab_size()
        sample = [self.vocabulary.decode([token]) for token in range(0, size, size // _SAMPLED_TOKENS + 1)]
        return sum(map(has_other_script, sample)) < _MULTILINGUAL_SHARE * len(sample)


def has_other_script(text: str) -> bool:
    """Whether a text has letters that are not Latin, accents aside.

    >>> has_other_script("crème brûlée 🍮"), has_other_script("猫")
    (False, True)
    """
    if text.isascii():
        return False
    plain = unicodedata.normalize("NFKC", text.replace("\N{MICRO SIGN}", "u"))
    letters = [sign for sign in plain if unicodedata.category(sign) in ("Ll", "Lu", "Lo")]
    return any(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters)


def clip_vocabulary() -> Any:
    """OpenAI's byte pairs, which open_clip's checkpoints use without holding them."""
    packed = (files("acclimate.models") / "data" / "clip_merges.txt.gz").read_bytes()
    merges = _pairs(gzip.decompress(packed).decode().split("\n"))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    ends = ["<start_of_text>", "<end_of_text>"]
    tokens = [*alphabet, *(sign + _END_OF_WORD for sign in alphabet), *map("".join, merges), *ends]
    return _byte_pairs({token: index for index, token in enumerate(tokens)}, merges, *ends)


def read_vocabulary(folder: Path) -> Any:
    """A tokenizer.json, or the two files in which transformers used to save CLIP's."""
    if (folder / TOKENIZER).exists():
        vocabulary = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        vocabulary.no_padding()
        vocabulary.no_truncation()
        return vocabulary
    if not (folder / "vocab.json").exists():
        raise FileNotFoundError("its vocabulary is missing")
    _, *lines = (folder / "merges.txt").read_text(encoding="utf-8").splitlines()
    tokens = json.loads((folder / "vocab.json").read_bytes())
    vocabulary = _byte_pairs(tokens, _pairs(lines), "<|startoftext|>", "<|endoftext|>")
    vocabulary.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    return vocabulary


def read_settings(folder: Path) -> dict[str, Any]:
    """What transformers saves beside a vocabulary, such as the `pad_token`."""
    paths = [folder / name for name in ("special_tokens_map.json", TOKENIZER_CONFIG)]
    return {key: value for path in paths if path.exists() for key, value in json.loads(path.read_bytes()).items()}


def padding_token(vocabulary: Any, settings: dict[str, Any]) -> int:
    named = settings.get("pad_token") or ""
    token: int | None = vocabulary.token_to_id(named["content"] if isinstance(named, dict) else named)
    if token is None:
        raise ValueError(f"{TOKENIZER_CONFIG} names no pad_token")
    return token


def repair(text: str) -> str:
    """open_clip's first step: mend wrong encodings, straighten quotes, undo HTML entities and tidy spaces."""
    plain = text.isascii() and text.isprintable() and "&" not in text
    if not plain:
        import ftfy  # Slow to import, and it leaves plain text alone.

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return " ".join(text.split())


def canonical(text: str) -> str:
    """SigLIP's form of a text: lower case, with no punctuation."""
    return " ".join(text.replace("_", " ").translate(_NO_PUNCTUATION).lower().split())


def _encode(vocabulary: Any, clean: Callable[[str], str], text: str) -> list[int]:
    tokens: list[int] = vocabulary.encode(clean(text)).ids
    return tokens


def _pairs(lines: list[str]) -> list[tuple[str, str]]:
    return [(left, right) for left, right in map(str.split, lines)]


def _byte_pairs(tokens: dict[str, int], merges: list[tuple[str, str]], start: str, end: str) -> Any:
    vocabulary = tokenizers.Tokenizer(tokenizers.models.BPE(tokens, merges, end_of_word_suffix=_END_OF_WORD))
    words = pre_tokenizers.Split(tokenizers.Regex(_CLIP_WORDS), behavior="removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    vocabulary.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    vocabulary.post_processor = processors.BertProcessing((end, tokens[end]), (start, tokens[start]))
    vocabulary.decoder = decoders.ByteLevel()
    vocabulary.add_special_tokens([start, end])
    return vocabulary
