"""The check for lesson 23. Run it with: pytest lessons/23_capstone -x"""

from pathlib import Path

import pytest

SHIPPED = ["assistant"]


@pytest.fixture
def project(tmp_path):
    """project({path: text or bytes}) writes those files, and returns their folder."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path

    return write


@pytest.fixture
def imports(exercise, project):
    return lambda text: exercise.imports(project({"a.py": text}) / "a.py")


def test_the_command_is_a_list_of_words(exercise):
    words = exercise.clone_command("my project", Path("clone"))
    assert words[:2] == ["git", "clone"] and words[-2:] == ["my project", "clone"], (
        "Return a list of str: git and clone first, and the source and the target last."
    )
    assert set(exercise.GIT_OPTIONS) <= set(words), "Put each of GIT_OPTIONS in the command."


def test_the_source_cannot_become_an_option(exercise):
    words = exercise.clone_command("--upload-pack=anything", Path("clone"))
    assert words[-3:] == ["--", "--upload-pack=anything", "clone"] and words.count("--") == 1, (
        "Git would take this source for an option. Put one '--' just before it."
    )


def test_it_finds_plain_imports(imports):
    assert imports("import os.path, numpy as np") == {"os.path", "numpy"}, (
        "Take alias.name of each alias in an ast.Import, dots and all."
    )
    assert imports("x = 1") == set(), "A file with no imports gives an empty set."


def test_it_finds_from_imports(imports):
    found = imports("from shop import a, b as c\nfrom . import d\nfrom ..e import f")
    assert found == {"shop.a", "shop.b", ".d", "..e.f"}, (
        "For an ast.ImportFrom, each name is prefix(node) + alias.name."
    )


def test_it_finds_every_import_and_only_imports(imports):
    assert imports('"""\nimport words\n"""\ndef f():\n    import yaml') == {"yaml"}, (
        "An import in a function counts, and one in a string doesn't. Use ast.walk."
    )


def test_it_runs_nothing(imports, tmp_path):
    imports(f"open({str(tmp_path / 'planted')!r}, 'w').close()")
    assert not (tmp_path / "planted").exists(), "The file's code ran. Only parse it."


@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig"])
def test_it_reads_other_encodings(imports, encoding):
    text = "# coding: gbk\n" * (encoding == "gbk") + "import yaml\nname = '面包'\n"
    assert imports(text.encode(encoding)) == {"yaml"}, (
        "This is valid Python. Give ast.parse the bytes, and it works out the encoding."
    )


BROKEN = {
    "Python 2": "print 'hello'",
    "binary": b"\0\xff\xfe",
    "a long sum": "1" + "+1" * 100_000,
    "deep nesting": "-" * 100_000 + "1",
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_file_that_cannot_be_parsed_gives_none(imports, kind):
    try:
        found = imports(BROKEN[kind])
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        pytest.fail(f"One file would end the whole survey. Catch {type(error).__name__} too.")
    # How deep a tree may be depends on the version of Python.
    assert found is None or (kind == "a long sum" and not found), "Return None for such a file."


def test_a_file_that_cannot_be_read_gives_none(exercise, tmp_path):
    try:
        assert exercise.imports(tmp_path / "gone.py") is None, "Return None for such a file."
    except OSError:
        pytest.fail("One file would end the whole survey. Catch OSError, from stat too.")


def test_a_huge_file_is_not_parsed(exercise, imports):
    text = "import yaml\n".ljust(exercise.MAX_BYTES, "#")
    assert (imports(text), imports(text + "#")) == ({"yaml"}, None), (
        "Parse a file of up to MAX_BYTES, and return None for a larger one."
    )


def test_the_stack_is_what_comes_from_outside(exercise, project):
    root = project({"a.py": "import os.path, b\nfrom flask.json import loads", "b.py": ""})
    assert not exercise.survey(root).skipped, "These files are sound. Open each as root / path."
    assert dict(exercise.survey(root).stack) == {"flask": 1}, (
        "Count a name's first part, unless it is in the standard library or own_file finds it."
    )


def test_main_modules_are_counted_by_their_paths(exercise, project):
    files = {"src/shop/__init__.py": "", "src/shop/prices.py": "", "src/shop/orders.py": ""}
    files |= {"src/shop/web.py": "from . import prices, orders", "test.py": "import shop.prices"}
    found = dict(exercise.survey(project(files)).modules)
    assert found == {"src/shop/prices.py": 2, "src/shop/orders.py": 1}, (
        "In modules, count the path that own_file(name, path, files) returns."
    )


def test_a_file_counts_once(exercise, project):
    root = project({"a.py": "from flask import Flask, g\nfrom b import x, y", "b.py": ""})
    found = exercise.survey(root)
    assert (found.stack["flask"], found.modules["b.py"]) == (1, 1), (
        "Count files, and not names. Collect each file's finds in sets first."
    )


def test_the_standard_library_comes_first(exercise, project):
    root = project({"tools/a.py": "import json", "tools/json.py": ""})
    assert not exercise.survey(root).modules, "Look in the standard library before own_file."


def test_a_relative_import_is_never_in_the_stack(exercise, project):
    assert not exercise.survey(project({"a.py": "from .gone import x"})).stack, (
        "A relative name's first part is empty. If own_file finds nothing, leave it out."
    )


def test_it_says_what_it_skipped_and_goes_on(exercise, project):
    root = project({"a.py": "(", "b.py": "", "c.py": "import yaml", "d/e.py": "(", "f.md": "("})
    found = exercise.survey(root)
    assert (found.skipped, dict(found.stack)) == (["a.py", "d/e.py"], {"yaml": 1}), (
        "List the .py files that gave None, in sorted order, and go on. An empty set is not None."
    )
