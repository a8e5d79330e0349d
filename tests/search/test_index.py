import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import NotFoundError, ProviderError, UsageError
from kodik_cli.events import ignore
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.search import index, meaning, query
from kodik_cli.search.index import Index, IndexAccess, index_file, read_source
from kodik_cli.search.meaning import build_vectors, builder_lock, read_status
from kodik_cli.search.query import similarities
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files

PROJECT = {
    "shop/billing.py": "def chargeCard(card):\n    return gateway.pay(card)\n",
    "shop/useragent.py": "NAME = 'shop'\n",
    "shop/отчёты.py": "# Считает оплаты за месяц\n",
    "shop2/garage.py": "def wash(automobile):\n    return automobile\n",
    "tests/test_billing.py": "def test_charge_card():\n    chargeCard(card)\n",
}


class Topics:
    """An embedder that knows a few synonyms."""

    def __init__(self, name="topics", topics=(("automobile", "vehicle"), ("card", "money"))):
        self.name, self.topics, self.texts = name, topics, []

    def embed(self, texts, cancel):
        self.texts += texts
        return [
            [float(any(word in text for word in topic)) for topic in self.topics] + [0.1]
            for text in texts
        ]


class Searcher:
    def __init__(self, root, profile):
        self.root, self.profile, self.events = root, profile, []

    def run(self, work, path="", cancel=None, emit=None):
        return self.access(path, cancel, emit).run(work)

    def hits(self, text, path="", embedder=None):
        """With an embedder, once the vectors are built."""
        if embedder:
            self.run(Index.update, path)
            build_vectors(self.access(path), embedder)
        return meaning.find(self.access(path), text, 10, embedder and (lambda: embedder))

    def access(self, path="", cancel=None, emit=None):
        context = (self.root / path, cancel or CancelToken(), emit or self.events.append)
        return IndexAccess(Workspace(self.root), self.profile, *context)

    def __call__(self, text, **options):
        return [hit.path for hit in self.hits(text, **options)]


@pytest.fixture
def find(root, profile, monkeypatch):
    # Files that were written a moment ago are trusted as old ones are.
    monkeypatch.setattr(index, "is_fresh", lambda status, now: False)
    write_files(root, PROJECT)
    return Searcher(root, profile)


@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("where are cards charged?", "shop/billing.py"),
        ("charge_card", "shop/billing.py"),
        ("tests of charging a card", "tests/test_billing.py"),
        ("user agent", "shop/useragent.py"),
        ("где оплата", "shop/отчёты.py"),
        ("отчет", "shop/отчёты.py"),
    ],
)
def test_the_best_hit(find, text, best):
    assert find(text)[0] == best


def test_a_path_narrows_the_search_and_leaves_the_rest_indexed(find):
    assert len(find("def")) == 3
    assert find("def", path="shop") == find("def", path="shop/billing.py") == ["shop/billing.py"]
    assert find.run(Index.update) == (0, 0)


def test_only_changed_files_are_read_again(find, root, monkeypatch):
    assert find.run(Index.update) == (len(PROJECT), 0)
    read = []
    monkeypatch.setattr(
        index, "read_source", lambda *place: read.append(place[1]) or read_source(*place)
    )
    write_files(root, {"shop/billing.py": "refund = 1\n", "new.py": "refund = 2\n"})
    (root / "tests/test_billing.py").unlink()
    assert find.run(Index.update) == (2, 1)
    assert sorted(read) == [b"new.py", b"shop/billing.py"]
    assert (find("card"), len(find("refund"))) == ([], 2)


def test_an_edit_that_keeps_size_and_time_is_seen(root, profile):
    find, file = Searcher(root, profile), root / "a.py"
    for word in ("first", "again", "third"):
        file.write_text(word)
        os.utime(file, (0, 0))
        assert find(word) == ["a.py"]


def test_a_file_that_changes_during_the_search_is_no_hit(find, root, monkeypatch):
    def also_changing(*arguments):
        write_files(root, {"shop2/garage.py": "gone\n"})
        return similarities(*arguments)

    monkeypatch.setattr(query, "similarities", also_changing)
    hits = find.hits("wash", embedder=Topics())
    assert hits and "shop2/garage.py" not in [hit.path for hit in hits]


@pytest.mark.parametrize("rules", [".kodikignore", ".gitignore"])
def test_a_file_that_becomes_denied_or_ignored_is_no_hit(find, root, rules):
    assert find("automobile", embedder=Topics())[0] == "shop2/garage.py"
    write_files(root, {rules: "shop2/\n"})
    assert "shop2/garage.py" not in find("automobile", embedder=Topics())


def test_secrets_links_and_what_is_not_source_are_left_out(find, root, tmp_path):
    write_files(tmp_path, {"outside.py": "hunter"})
    write_files(
        root,
        {
            ".env": "hunter",
            "keys/site.pem": "hunter",
            "photo.png": b"\x89PNG\0\0\0 hunter \0\x01\x02",
            "bundle.js": "hunter();" * 500,
            "huge.txt": "hunter\n" * 200_000,
        },
    )
    (root / "settings.txt").symlink_to(".env")
    (root / "outside.py").symlink_to(tmp_path / "outside.py")
    os.mkfifo(root / "hunter")
    embedder = Topics()
    find("card", embedder=embedder)
    assert find("hunter") == find("hunter", path=".env") == []
    assert "hunter" not in " ".join(embedder.texts)


def test_text_is_found_under_an_ending_that_binary_formats_share(find, root):
    # Modelica and Gambas sources, beside a gettext catalogue and Java's bytecode.
    sources = {"swing.mo": "model Pendulum", "Swing.class": "Public Pendulum As Float"}
    binaries = {"ru.mo": b"\xde\x12\x04\x95\0\0 Pendulum", "A.class": b"\xca\xfe\0\0 Pendulum"}
    write_files(root, sources | binaries)
    assert set(find("pendulum")) == set(sources)


def test_a_profile_inside_the_workspace_is_left_out(root):
    write_files(root, {"data/config.toml": "api_key = 'hunter'", "data.py": "hunter"})
    assert Searcher(root, Profile(root / "data", root / "cache"))("hunter") == ["data.py"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1251"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_is_found_however_it_was_saved(find, root, encoding, ending):
    lines = ["# Проверка доставки заказа", "def deliver(): ..."]
    write_files(root, {"order.py": (ending.join(lines) + ending).encode(encoding)})
    [hit] = find.hits("доставка")
    assert (hit.place, hit.lines) == ("order.py#L1-L2", lines)


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS takes only UTF-8 names")
def test_a_name_that_is_not_utf8_is_found(find, root):
    write_files(root, {"\udcff\udcfe.py": "needle"})
    assert find("needle \udcff") == ["\udcff\udcfe.py"]


def test_bad_requests_are_refused(find, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="no words"):
        find("?!")
    with pytest.raises(UsageError, match="outside the workspace"):
        find("card", path=tmp_path)
    with pytest.raises(NotFoundError):
        find("card", path="absent")
    monkeypatch.setattr(index, "MAX_FILES", 3)
    with pytest.raises(UsageError, match="limits are 3 files"):
        find("card")
    assert find("card", path="shop") == ["shop/billing.py"]


def test_a_cancelled_build_resumes(find, monkeypatch):
    monkeypatch.setattr(index, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(index, "_QUIET_SECONDS", 0)
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        find.run(
            Index.update, cancel=cancel, emit=lambda at: at.done == 2 and cancel.cancel("stop")
        )
    assert find.run(Index.update).indexed == len(PROJECT) - 2
    assert find.events[-1].done == find.events[-1].total


def test_builds_at_once_do_the_work_once(find):
    with ThreadPoolExecutor(4) as pool:
        changes = pool.map(lambda _: find.run(Index.update, emit=ignore), range(4))
    assert sorted(change.indexed for change in changes) == [0, 0, 0, len(PROJECT)]


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 999, lambda data: data[:9000]])
def test_a_damaged_index_is_built_anew(find, workspace, profile, damage):
    before = find("card")
    file = index_file(workspace, profile)
    file.write_bytes(damage(file.read_bytes()))
    assert find("card") == before
    assert "damaged" in find.events[-1].text


def test_vectors_find_what_shares_no_word_with_the_query(find):
    assert find("vehicle") == []
    assert find("vehicle", embedder=Topics())[0] == "shop2/garage.py"


def test_a_chunk_that_only_moved_is_not_embedded_again(find, root):
    functions = [f"def step{n}():\n" + f"    call{n}()\n" * 38 + "\n" for n in range(3)]
    write_files(root, {"long.py": "".join(functions)})
    find("card", embedder=Topics())
    write_files(root, {"long.py": "import vehicle\n" + "".join(functions)})
    embedder = Topics()
    assert find.hits("call2", embedder=embedder)[0].place == "long.py#L82-L121"
    [_, changed, _] = embedder.texts
    assert "vehicle" in changed


@pytest.mark.parametrize("other", [Topics(name="other"), Topics(topics=[("automobile", "lorry")])])
def test_vectors_of_two_models_are_never_mixed(find, workspace, profile, other):
    find("card", embedder=Topics())
    find("card", embedder=other)
    assert len(other.texts) == 2 + len(PROJECT)
    assert read_status(index_file(workspace, profile)).embedding_model == other.name


def test_words_still_answer_when_the_embedder_fails(find):
    class Down(Topics):
        def embed(self, texts, cancel):
            raise ProviderError("The endpoint is down.")

    assert meaning.find(find.access(), "wash", 1, Down)[0].path == "shop2/garage.py"
    assert find.events[-1].text == "Searching by words alone. The endpoint is down."


def test_a_search_goes_on_while_a_batch_is_embedded_and_no_vector_goes_astray(find, root):
    class Interrupted(Topics):
        def embed(self, texts, cancel):
            if len(texts) == len(PROJECT):
                # The chunks are replaced, and their ids are used again.
                for path in PROJECT:
                    (root / path).unlink()
                write_files(root, {"a.py": "card = 1\n", "b.py": "automobile = 1\n"})
                assert find("card") == ["a.py"]
            return super().embed(texts, cancel)

    assert find("vehicle", embedder=Interrupted())[0] == "b.py"
    assert find("money", embedder=Topics())[0] == "a.py"


def test_new_code_is_found_by_words_beside_the_vectors_that_are_there(find, root):
    find("card", embedder=Topics())
    write_files(root, {"new.py": "polish = 1\n"})
    embedder = Topics()
    # As if a build were at work already.
    with locked(builder_lock(find.access().file)):
        hits = meaning.find(find.access(), "polish vehicle", 2, lambda: embedder)
    assert [hit.path for hit in hits] == ["new.py", "shop2/garage.py"]
    assert embedder.texts == ["polish vehicle"]
