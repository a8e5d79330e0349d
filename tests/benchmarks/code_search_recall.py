"""Recall at 5 of code search, beside a keyword search with ripgrep.

    python -m tests.benchmarks.code_search_recall TREE [EMBEDDING_MODEL]

TREE is Scrapy 2.12.0's unpacked source distribution. A question is answered when one of the first
five passages overlaps a labelled place. The index and the embedding model go to the usual profile,
or to KODIK_HOME.
"""

import ast
import math
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import snowballstemmer

from kodik_cli.cancel import CancelToken
from kodik_cli.events import ignore
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.embeddings import connect_embedder
from kodik_cli.search.index import MAX_LINES, IndexAccess, kind_of, kind_weights, query_words
from kodik_cli.search.meaning import build_vectors, find
from kodik_cli.workspace.root import Workspace

DEPTH = 5


def load_questions(tree):
    rows = Path(__file__).with_name("code_search_questions.tsv").read_text().splitlines()
    cells = [row.split("\t") for row in rows if not row.startswith("#")]
    return [
        (question, [place for label in labels for place in places(tree, label)])
        for question, *labels in cells
    ]


def places(tree, label):
    path, _, name = label.partition("::")
    text = (tree / path).read_text()
    if not name:
        return [(path, 1, text.count("\n"))]
    nodes = [ast.parse(text)]
    for part in name.split("."):
        inner = (node for outer in nodes for node in ast.walk(outer) if hasattr(node, "body"))
        nodes = [node for node in inner if getattr(node, "name", None) == part]
    assert nodes, f"{label} does not exist"
    return [(path, node.lineno, node.end_lineno) for node in nodes]


def keyword_search(tree, question):
    """ripgrep at its best: stems, rare words first, the longest passages, tests and docs last.

    A passage scores the rarity of each keyword that it or its path holds.
    """
    words = query_words(question)
    stems = {re.sub("i$", "", stem) for stem in snowballstemmer.stemmer("english").stemWords(words)}
    files = ripgrep(tree, "--files")
    scores = defaultdict(float)
    for stem in sorted(filter(None, stems | set(re.findall(r"\w+_\w+", question)))):
        matches = [line.split(":")[:2] for line in ripgrep(tree, "-inF", "-e", stem)]
        passages = {(path, (int(line) - 1) // MAX_LINES) for path, line in matches}
        rarity = math.log(len(files) / (len({path for path, _ in passages}) or 1))
        for passage in passages:
            scores[passage] += rarity * (2 if stem in passage[0] else 1)
    weights = kind_weights(words)
    best = sorted(scores, key=lambda key: (-scores[key] * weights[kind_of(key[0])], key))
    return [(path, n * MAX_LINES + 1, (n + 1) * MAX_LINES) for path, n in best[:DEPTH]]


def ripgrep(tree, *arguments):
    command = ["rg", "--no-config", *arguments]
    run = subprocess.run(command, cwd=tree, stdin=subprocess.DEVNULL, capture_output=True)
    assert run.returncode in (0, 1), run.stderr
    return run.stdout.decode(errors="replace").split("\n")[:-1]


def measure(label, search, questions):
    answered = [
        any(
            path == wanted and start <= last and first <= end
            for path, start, end, *_ in search(question)
            for wanted, first, last in labelled
        )
        for question, labelled in questions
    ]
    held_out = answered[1::2]
    print(
        f"{label}: {sum(answered)} of {len(answered)} = {sum(answered) / len(answered):.2f}"
        f" (held out: {sum(held_out)} of {len(held_out)})"
    )
    return sum(answered)


def main(tree, embedding_model="local/multilingual"):
    workspace, profile, cancel = Workspace(Path(tree)), Profile.locate(), CancelToken()
    questions = load_questions(workspace.root)
    embedder = connect_embedder(embedding_model, Settings(), profile, cancel, ignore, download=True)
    access = IndexAccess(workspace, profile, workspace.root, cancel, ignore)
    baseline = measure("rg", lambda text: keyword_search(workspace.root, text), questions)
    words = measure("words", lambda text: find(access, text, DEPTH, None), questions)
    build_vectors(access, embedder)
    fused = measure(
        f"words and {embedding_model}",
        lambda text: find(access, text, DEPTH, lambda: embedder),
        questions,
    )
    return 0 if min(words, fused) > baseline else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
