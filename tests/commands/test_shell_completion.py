"""Real shells on a pseudo-terminal, set up by `kodik completion SHELL --install`."""

import os
import subprocess
from pathlib import Path

import pytest

from kodik_cli.commands.completion import install_script, read_script
from tests.support.cli import KODIK
from tests.support.helpers import require, write_files
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow

PROMPT = "ready>"
ZSH = ("setopt extended_glob", "autoload -Uz compinit", "compinit -uD")
FISH = ("set fish_greeting", "set -g fish_autosuggestion_enabled 0")
STARTUP = {
    "bash": (".bashrc", [f"PS1='{PROMPT} '"]),
    "zsh": (".zshrc", [f"PS1='{PROMPT} '", *ZSH]),
    "fish": (".config/fish/config.fish", [f"function fish_prompt; echo '{PROMPT} '; end", *FISH]),
}


class Shell(Terminal):
    def complete(self, typed, then):
        """Type on a clear screen, and wait for the text."""
        self.type("\x15\x0c")
        self.wait_for(lambda text: text.strip() == PROMPT)
        self.type(typed)
        self.wait_for(then)


@pytest.fixture
def start(root, home, profile):
    write_files(
        root,
        {
            "config/app.toml": "",
            "web/vite.config.ts": "",
            "my notes/a b.md": "one\n",
            "docs/отчёт.md": "",
            "src/api.py": "line\n" * 60,
            "src/app/[id]/it's $5!.tsx": "",
        },
    )
    write_files(profile.terminals, {"npm run dev.log": "listening\n"})

    def start(name):
        file, lines = STARTUP[name]
        write_files(home, {file: "\n".join(lines)})
        # Without this folder, fish starts by making completions of every manual page.
        (home / ".local/share/fish/generated_completions").mkdir(parents=True)
        install_script(name)
        path = f"{Path(KODIK).parent}:{os.environ['PATH']}"
        shell = Shell(require(name), "-i", cwd=root, env={"PATH": path}, columns=100)
        shell.wait_for(PROMPT)
        return shell

    return start


@pytest.mark.parametrize("name", STARTUP)
def test_a_shell_completes_mentions_and_kodik_gets_the_same_files(start, name):
    with start(name) as shell:
        shell.complete("kodik ask @conf\t" + "\t" * (name == "bash"), "@/web/vite.config.ts")
        assert "@/config/" in shell.text

        shell.complete("kodik mentions resolve '@a b\t", "b.md")
        for typed, completed in [("@отч", "отчёт.md"), ("@terminal:", "dev"), ("@tsx", "!.tsx")]:
            shell.type(f"{typed}\t")
            shell.wait_for(completed)
        shell.type("\n")
        shell.wait_for("listening")

        assert (
            '- file: "my notes/a b.md"\n- file: "docs/отчёт.md"\n- terminal: "npm run dev"\n'
            '- file: "src/app/[id]/it\'s $5!.tsx"\n'
        ) in shell.text


@pytest.mark.parametrize("name", STARTUP)
def test_a_shell_completes_the_rest_of_the_command_line(start, name):
    with start(name) as shell:
        shell.complete("kodik sess\t", "kodik session")
        shell.complete("kodik ask --mode=ed\t", "--mode=educator")
        shell.complete("kodik ask -a web/vi\t", "-a web/vite.config.ts")
        shell.complete('kodik ask "why does @vite\t', "@/web/vite.config.ts")
        assert "why does @" in shell.text.replace("\\", "")


def test_bash_keeps_the_typed_word_when_the_matches_share_no_start(start):
    with start("bash") as shell:
        shell.complete("kodik ask @conf\t/\t", "kodik ask @/config/")


def test_the_zsh_script_also_works_from_fpath(start, home):
    with start("zsh") as shell:
        forget = "unfunction _kodik; fpath+=(~/.local/share/zsh/site-functions); compinit -uD"
        shell.complete(f"{forget}; echo $((6*7))\n", "42")
        shell.complete("kodik ask @vite\t", "@/web/vite.config.ts")


def test_zsh_passes_a_range_under_extended_glob_and_still_expands_patterns(start):
    with start("zsh") as shell:
        shell.complete("kodik mentions resolve @src/api.py#L34-L56\n", "56|line")
        shell.complete("echo src/*.py; echo nothing*\n", "no matches found: nothing*")
        assert "\nsrc/api.py\n" in shell.text


@pytest.mark.parametrize(("name", "file"), [("bash", ".bashrc"), ("zsh", ".zshrc")])
def test_installing_twice_keeps_the_startup_file_and_adds_one_line(home, name, file):
    write_files(home, {file: b"# \xff no final newline"})
    install_script(name)
    path, _ = install_script(name)
    lines = (home / file).read_bytes().splitlines()
    assert lines[0] == b"# \xff no final newline"
    assert sum(os.fsencode(path) in line for line in lines) == 1


def test_the_command_prints_a_script_that_the_shell_accepts(kodik):
    script = kodik("completion", "bash").out
    assert script == read_script("bash")
    subprocess.run([require("bash"), "-n"], input=script.encode(), check=True)
    assert "fish" in kodik("completion", "tcsh", code=2).err
