import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from acclimate.models.class_lists import parse_classes, read_classes
from acclimate.sources.files import ImageFiles
from acclimate.textfile import read_text
from acclimate.types import InputError


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("f10.JPG", "f2.png", "sub/a.jpg", "sub/[1].jpg", "notes.txt", "._f2.png", ".git/x.png", "out/b.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    return tmp_path / "in"


def test_folders_are_walked_in_natural_order(tree):
    os.symlink(tree, tree / "sub" / "loop")
    found = ImageFiles(["in"], excluded=tree / "out")
    assert list(found) == list(found) == ["in/f2.png", "in/f10.JPG", "in/sub/[1].jpg", "in/sub/a.jpg"]
    assert found.other_files == 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("in/**/*.jpg", ["in/sub/[1].jpg", "in/sub/a.jpg"]),
        ("in/**", ["in/f2.png", "in/f10.JPG", "in/sub/[1].jpg", "in/sub/a.jpg"]),
        ("in/*/*.png", ["in/*/*.png"]),
        ("in/sub/[1].jpg", ["in/sub/[1].jpg"]),
        ("in/notes.txt", ["in/notes.txt"]),
        ("absent", ["absent"]),
    ],
)
def test_globs_and_named_files(tree, source, expected):
    assert list(ImageFiles([source], excluded=tree / "out")) == expected


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\n犬\n",
        "\ufeffcat\r\nsea lion\r\n犬",
        "\n  cat \n\n\tsea\u00a0 lion\n犬\n\n",
        "cat\rsea lion\r犬",
        'cat,,\n"sea lion",,\n犬,,\n,,\n',
    ],
)
def test_class_files_as_people_type_them(tmp_path, text):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    assert list(read_classes(tmp_path / "classes.txt")) == ["cat", "sea lion", "犬"]


def test_typed_lists():
    assert list(parse_classes(' cat , "tench, a fish",猫\uff0c犬,')) == ["cat", "tench, a fish", "猫", "犬"]


def test_json_gives_descriptions(tmp_path):
    (tmp_path / "c.json").write_text('{"cat": ["tabby", "kitten"], "dog": "puppy", "fox": []}')
    assert read_classes(tmp_path / "c.json") == {"cat": ["tabby", "kitten"], "dog": ["puppy"], "fox": ["fox"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.txt", b"cat\ndog\ncat", "duplicates"),
        ("c.txt", "кошка\nсобака".encode("cp1251"), "UTF-8"),  # noqa: RUF001
        ("c.txt", "лиса\nлес".encode("cp1251"), "UTF-8"),  # noqa: RUF001
        ("c.txt", b"cat", "one per line"),
        ("c.txt", b"0 cat\n1 dog", "numbers"),
        ("c.yaml", b"names:\n  0: cat\n  1: dog", "plain list"),
        ("c.json", b'{"404": "cat", "7": "dog"}', "numbers"),
        ("c.json", b'{"cat": {"colour": "red"}, "dog": {"colour": "blue"}}', "no description"),
        ("c.json", b'[{"title": "cat"}, {"title": "dog"}]', "no name"),
        ("c.json", b'[{"name": "cat"}, {"name": "dog"}, {"name": "cat"}]', "duplicates"),
        ("c.json", b'{"cat": "a", "dog": "b", "cat": "c"}', "duplicates"),
        ("c.json", b'["cat",', "not valid JSON"),
        ("c.json", b"3", "list of names"),
    ],
)
def test_bad_class_files(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_classes(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "names",
    [
        ["café", "dog"],
        ["café", "thé"],
        ["crème brûlée", "œuf"],
        ["Käse", "Straße"],
        ["é", "à"],
        ["5 € note", "niño"],
        ["été", "crème"],
    ],
)
def test_encodings(tmp_path, encoding, names):
    (tmp_path / "c.txt").write_bytes("\r\n".join(names).encode(encoding))
    assert list(read_classes(tmp_path / "c.txt")) == names


@given(st.text(st.characters(categories=["L", "N", "P", "S"], max_codepoint=0xFFFF), min_size=1))
@example("0\u325a")
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.parametrize(
    "text",
    [
        "class\ncat\ndog",
        "# my classes\ncat\n#fox\ndog",
        "My classes:\n- cat\n- dog",
        "cat; dog",
        "```\ncat\ndog\n```",
        '```json\n["cat", "dog"]\n```',
        "cat,dog\n",
        "0: cat\n1: dog",
        "1. cat\n2. dog",
        "id,name\n0,cat\n1,dog",
        '{"0": "cat", "1": "dog"}',
        '{"dog": 1, "cat": 0}',
        '{"classes": ["cat", "dog"]}',
        '{"version": 2, "id2label": {"1": "dog", "0": "cat"}}',
        '{"images": [], "categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}]}',
        '[{"name": "cat"}, {"name": "dog"}]',
        '{"cat": null, "dog": ""}',
    ],
)
def test_forms_that_other_tools_write(tmp_path, text):
    (tmp_path / "classes").write_text(text)
    assert list(read_classes(tmp_path / "classes").items()) == [("cat", ["cat"]), ("dog", ["dog"])]


@pytest.mark.parametrize(
    "text",
    [
        '{"cat": {"prompt": "a cat"}, "dog": {"descriptions": ["a dog"], "id": 1}}',
        '[{"label": "cat", "description": "a cat"}, {"Name": "dog", "prompts": ["a dog"]}]',
        "Label;Description\ncat;a cat\ndog;a dog",
    ],
)
def test_records_give_descriptions(tmp_path, text):
    (tmp_path / "classes").write_text(text)
    assert read_classes(tmp_path / "classes") == {"cat": ["a cat"], "dog": ["a dog"]}


@pytest.mark.parametrize("names", [["#1 plastic", "#2 plastic"], ["1 person", "2 people"], ["tench, a fish", "class"]])
def test_names_that_only_look_like_something_else(tmp_path, names):
    (tmp_path / "c.txt").write_text("\n".join(names))
    assert list(read_classes(tmp_path / "c.txt")) == names


def test_semicolons_part_typed_names_only_without_commas():
    assert list(parse_classes("dog; cat; fox")) == ["dog", "cat", "fox"]
    assert list(parse_classes("wet; cold,dry")) == ["wet; cold", "dry"]


@pytest.mark.parametrize(
    "sources",
    [["in/sub"], ["in/**/*.jpg"], ["in/**/**/*.jpg"], ["in/sub/**"], ["in/sub", "in/s*/*"], ["in/sub/*", "in/sub"]],
)
def test_litter_is_skipped_and_no_file_comes_twice(tree, sources):
    for name in ("@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/old.jpg", "$RECYCLE.BIN/old.jpg"):
        (tree / "sub" / name).parent.mkdir(parents=True)
        (tree / "sub" / name).touch()
    os.symlink(tree / "sub", tree / "sub" / "loop")
    os.symlink(tree / "sub", tree / "twin")
    assert list(ImageFiles(sources)) == ["in/sub/[1].jpg", "in/sub/a.jpg"]


def test_a_tree_deeper_than_pythons_recursion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for depth in range(1, 1101):
        os.mkdir("d/" * depth)
    path = "d/" * 1100 + "a.png"
    try:
        open(path, "w").close()
        assert list(ImageFiles(["d"])) == list(ImageFiles(["d/**/*.png"])) == [path]
    finally:  # pytest's own cleaning recurses.
        os.remove(path)
        os.removedirs(os.path.dirname(path))


@pytest.mark.parametrize(
    ("sources", "expected", "skipped"),
    [
        (["in"], ["in/f2.png", "in/f10.JPG", "in/sub/[1].jpg", "in/sub/a.jpg"], ["out"]),
        (["in/sub/a*.jpg"], ["in/sub/a.jpg"], []),
        (["in/f2.png", "in/out"], ["in/f2.png", "in/out/b.png"], []),
    ],
)
def test_sorting_into_the_input_never_labels_the_copies(tree, sources, expected, skipped):
    files, found = ImageFiles(sources, excluded=[tree, tree / "out", tree / "zebra"]), []
    (tree / "zebra").mkdir()
    for index, path in enumerate(files):
        found.append(path)
        (tree / "out" / f"copy{index}.png").touch()
        (tree / "zebra" / f"copy{index}.png").touch()
    assert found == expected
    assert [os.path.basename(folder) for folder in files.skipped_folders] == skipped
