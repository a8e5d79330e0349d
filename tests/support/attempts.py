"""Small trees, and replies that change them."""

import os
import shlex

from tests.support.model_server import call


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def tree_of(root):
    """Every path outside `.git`, with its mode and content."""
    found = {}
    for path in root.rglob("*"):
        if ".git" not in path.relative_to(root).parts:
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            found[str(path.relative_to(root))] = path.lstat().st_mode, content
    return found


def write(path, text):
    return call("edit_file", path=str(path), old_string="", new_string=text)


def shell(command, **more):
    return call("shell", command=command, **more)


def meanwhile(action, reply):
    """A reply that the model gives once somebody else has done something."""

    def respond(request):
        action()
        return reply

    return respond


def give_up():
    """A failed check sends the answer back three times."""
    return ["I cannot."] * 4


NAMES = ("a", "b c", "d", "d/a", "d/e", "d/e/f", "out", "out/a", "x.log")
_COMMANDS = (
    *("echo {n} > {one}", "echo {n} >> {one}", "mkdir -p {one}", "mkdir -m 700 {one}"),
    *("mkdir -p {one} && echo {n} > {one}/a", "rm -rf {one}", "mv -T {one} {two}"),
    *("cp -RT {one} {two}", "chmod 750 {one}", "chmod 711 {one}", "ln -s a {one}", "touch {one}"),
    "rm -rf {one} && mkdir {one} && echo {n} > {one}/e",
)


def random_commands(chance, count, names=NAMES):
    """A script that reshapes a small tree. Many of its commands fail, the same ones each time."""
    lines = []
    for _ in range(count):
        one, two = map(shlex.quote, chance.sample(names, 2))
        lines.append(chance.choice(_COMMANDS).format(one=one, two=two, n=chance.randrange(100)))
    return "; ".join([*lines, "true"])
