"""Fills each block in a lesson's text from the file or the run that its comment names.

python -m tests.course.refresh [NN ...]
"""

import ast
import re
import sys
import textwrap

from tests.course.course import LESSONS, output_of, read

BLOCK = re.compile(
    r"^(?:<!-- (?P<kind>code|output): (?P<source>.+?) -->\n)?"
    r"(?P<fence>[ >]*(?:```+|~~~+))(?P<language>.*)\n(?P<body>(?:.*\n)*?)(?P=fence)$",
    re.MULTILINE,
)
FREE = "mermaid", "sh"  # diagrams and commands come from no file


def definitions(source):
    """The text of each function, class and constant by its name, and of each `Class.method`."""
    lines, found = source.splitlines(), {}

    def visit(nodes, prefix):
        for node in nodes:
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    first = min(n.lineno for n in [node, *node.decorator_list])
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                    first = node.lineno
                case _:
                    continue
            found[prefix + name] = textwrap.dedent("\n".join(lines[first - 1 : node.end_lineno]))
            if isinstance(node, ast.ClassDef):
                visit(node.body, f"{prefix}{name}.")

    visit(ast.parse(source).body, "")
    return found


def code(file, names):
    assert file.name != "exercise.py", "Learners edit exercise.py, so quote solution.py."
    if not names:
        return read(file)
    known = definitions(read(file))
    assert set(names) <= set(known), f"{file} doesn't define {set(names) - set(known)}"
    return "\n\n\n".join(known[name] for name in names)


def output(script, numbers):
    if not numbers:
        return output_of(script)
    _, *pieces = re.split(r"(?m)^== (\d+)\. .* ==\n", output_of(script))
    parts = dict(zip(pieces[::2], pieces[1::2], strict=True))
    assert set(numbers) <= set(parts), f"{script} prints no part {set(numbers) - set(parts)}"
    return "".join(parts[number] for number in numbers)


def refreshed(page, kinds=("code", "output")):
    """The text of a page, with its blocks of these kinds as they should be."""

    def fill(block):
        if block["kind"] not in kinds:
            return block[0]
        file, *names = block["source"].split()
        body = {"code": code, "output": output}[block["kind"]](page.parent / file, names)
        body = "".join(line.rstrip() + "\n" for line in body.strip("\n").splitlines())
        return block.string[block.start() : block.start("body")] + body + block["fence"]

    return BLOCK.sub(fill, read(page))


def untied(text):
    """The blocks that nothing checks."""
    return [b[0] for b in BLOCK.finditer(text) if not b["kind"] and b["language"] not in FREE]


def prose(page):
    return re.sub(r"`[^`\n]*`", lambda m: m[0].replace("](", ""), BLOCK.sub("", read(page)))


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


if __name__ == "__main__":
    for lesson in LESSONS:
        if lesson.name.startswith(tuple(sys.argv[1:]) or ""):
            for page in lesson.glob("README*.md"):
                if (text := refreshed(page)) != read(page):
                    page.write_text(text, encoding="utf-8", newline="\n")
                    print(f"Refreshed {lesson.name}/{page.name}")
