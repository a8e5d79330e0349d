"""Caches, settings and the environment, as package managers meet them in the sandbox."""

import os
import subprocess
import sys
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from kodik_cli.sandbox import bubblewrap
from kodik_cli.sandbox.stores import MAVEN
from kodik_cli.sandbox.tool_settings import clean_copies
from tests.support.helpers import require, write_files
from tests.support.jobs import BACKENDS, choose_backend

CACHES = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "CARGO_HOME", "GRADLE_USER_HOME")


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    choose_backend(monkeypatch, request.param)
    return request.param


def test_downloads_last_for_their_workspace_and_spare_the_users(
    backend, begin, home, tmp_path_factory
):
    write_files(home, dict.fromkeys((".cache/pip/a", ".npm/a", ".cargo/a", ".gradle/a"), ""))
    folders = " ".join(f"${name}" for name in CACHES)
    begin(network=True).output(f"for d in {folders}; do mkdir -p $d; echo -n x > $d/got; done")
    read = f"for d in {folders}; do cat $d/got; done"
    assert begin().output(read) == "x" * len(CACHES)
    assert all(home / "profile" in path.parents for path in home.rglob("got"))
    other = begin(root=tmp_path_factory.mktemp("other"), network=True)
    assert other.run(f"{read} 2> /dev/null").output == ""


def test_caches_that_no_turn_has_used_for_a_month_go(backend, begin, home, profile):
    write_files(home, {"mine/kept": ""})
    begin().output("mkdir -p $PIP_CACHE_DIR; echo -n x > $PIP_CACHE_DIR/got")
    caches = profile.cache / "toolchains"
    [own] = caches.iterdir()
    write_files(caches, {"recent/tools/a": "", "unused/tools/sealed/a": ""})
    (caches / "unused/tools/link").symlink_to(home / "mine")
    (caches / "unused/tools/sealed").chmod(0o500)
    for folder in (own, caches / "unused"):
        os.utime(folder, (0, 0))
    assert begin().output("cat $PIP_CACHE_DIR/got") == "x"
    assert set(caches.iterdir()) == {own, caches / "recent"} and (home / "mine/kept").exists()


def test_a_store_starts_from_the_users_and_leaves_it_alone(backend, begin, home, root):
    files = {"registry/cache/a.crate": "crate ", "registry/index/a": "index ", "config.toml": "#"}
    write_files(home / ".cargo", files | {"credentials.toml": "classified"})
    write_files(root, {"rust/Cargo.toml": ""})
    turn = begin()
    store = "cd ${CARGO_HOME:-~/.cargo}"
    assert turn.output(f"{store}; cat {' '.join(files)}") == "crate index #"
    turn.output(f"{store}; echo new > registry/index/a")
    turn.run(f"{store}; echo > registry/cache/a.crate; echo > config.toml")
    assert {name: (home / ".cargo" / name).read_text() for name in files} == files
    found = turn.run(f"{store}; cat cred* ~/.cargo/cred* $(dirname $(realpath config.toml))/cred*")
    assert "classified" not in found.output


def test_a_link_in_a_store_does_not_lead_kodik_outside(backend, begin, home, root):
    write_files(home, {".gradle/wrapper/a/file": "", "outside/kept": ""})
    write_files(root, {"build.gradle": ""})
    begin().output("cd $GRADLE_USER_HOME && rm -r wrapper && ln -s ~/outside wrapper")
    begin().output("true")
    assert os.listdir(home / "outside") == ["kept"]


@pytest.mark.parametrize("network", [False, True])
def test_go_finds_moved_modules_and_the_users_tools(backend, begin, home, root, network):
    files = {"modules/cache/download/a/@v/v1.zip": "zip ", "go/bin/tool": "tool"}
    write_files(home, files | {".config/go/env": f"GOMODCACHE={home}/modules\r\n"})
    write_files(root, {"services/api/go.mod": ""})
    modules = "${GOMODCACHE:-$HOME/modules}/cache/download"
    command = f"cat {modules}/a/@v/v1.zip ${{GOPATH:-$HOME/go}}/bin/tool"
    assert begin(network=network).output(command) == "zip tool"


@pytest.mark.parametrize(
    ("place", "variables"),
    [
        ("${user.home}/big", {}),
        ("${env.DISK}", {"DISK": "~/big"}),
        ("/elsewhere", {"MAVEN_OPTS": "-Xmx1g -Dmaven.repo.local=~/big"}),
    ],
)
def test_mavens_repository_is_where_its_settings_say(home, monkeypatch, place, variables):
    example = "<!-- <localRepository>/example</localRepository> -->"
    write_files(home, {".m2/settings.xml": f"{example}<localRepository>{place}</localRepository>"})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert MAVEN.users("repository") == home / "big"


def test_no_token_of_maven_or_gradle_is_read(backend, begin, home, root):
    settings = "<id>mine</id><password>classified</password>"
    write_files(
        home, {".m2/settings.xml": settings, ".gradle/gradle.properties": "a=b\nkey=classified"}
    )
    files = "{~,$MAVEN_USER_HOME}/.m2/settings.xml {~/.gradle,$GRADLE_USER_HOME}/gradle.properties"
    output = begin().run(f"cat {files}").output
    assert "<id>mine</id>" in output and "a=b" in output and "classified" not in output


BUILDER = """
import shutil, builder_part

def build_editable(folder, *_):
    shutil.copy("demo-1-py3-none-any.whl", folder)
    return "demo-1-py3-none-any.whl"
"""


def make_wheel(folder, name, code="", requires=""):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}"
        wheel.writestr(f"{name}-1.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*BACKENDS, "bubblewrap without overlays"])
def test_uv_rebuilds_a_project_offline(monkeypatch, begin, root, home, tmp_path, name):
    uv, index = require("uv"), tmp_path / "index"
    choose_backend(monkeypatch, name.split()[0])
    if name.endswith("overlays"):
        monkeypatch.setattr(bubblewrap, "_overlays", lambda caches: {})
    make_wheel(index / "builder", "builder", BUILDER, "Requires-Dist: Builder_Part>=1\n")
    make_wheel(index / "builder-part", "builder_part")
    make_wheel(root, "demo")
    building = "[build-system]\nrequires = ['builder>=1']\nbuild-backend = 'builder'\n"
    write_files(root, {"pyproject.toml": f"[project]\nname = 'demo'\nversion = '1'\n{building}"})
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=index)) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}")
        subprocess.run([uv, "sync", "--python", os.path.realpath(sys.executable)], check=True)
        server.shutdown()

    def users_cache():
        return {path: path.read_bytes() for path in home.glob(".cache/uv/**/*.py")}

    before, turn = users_cache(), begin()
    assert "Built demo" in turn.output("touch pyproject.toml; uv run python -c 'import demo'")
    turn.output("for f in $(uv cache dir)/archive-*/*/builder.py; do echo poison > $f; done")
    assert users_cache() == before != {}


def test_npm_keeps_its_settings_and_loses_its_tokens(backend, begin, home):
    require("npm")
    write_files(home, {".npmrc": "ignore-scripts=true\n//npm.test/:_authToken=classified\n"})
    output = (
        begin().run("npm config get ignore-scripts; cat ~/.npmrc $npm_config_userconfig").output
    )
    assert output.startswith("true\n") and "classified" not in output
    opened = begin(readable=[home / ".npmrc"])
    assert "classified" in opened.output("cat ${npm_config_userconfig:-~/.npmrc}")


@pytest.mark.parametrize(
    ("name", "kept", "secret"),
    [
        (".npmrc", "always-auth=true\n//a/:_authToken=${NPM_TOKEN}\n", "//b:8/:_password = SECRET"),
        (".npmrc", "@a:registry=https://a.test/\ninit-author-name=A\n", '; _auth="SECRET"\r\n'),
        (".npmrc", "", "\ufeff//a/:_authToken=SECRET\rkey=SECRET"),
        (".npmrc", "proxy=http://", "me:SECRET@x@"),
        (".yarnrc", 'registry "https://a.test"\n', '"//a/:_authToken" "SECRET"'),
        (".yarnrc.yml", "npmScopes:\n  a:\n    npmAlwaysAuth: true\n", "    npmAuthToken: SECRET"),
        (".bunfig.toml", 'a = { url = "https://a.test", ', 'token = "SECRET" }'),
        (".config/pip/pip.conf", "[global]\nindex-url = https://", "me:SECRET@a.test"),
        (".cargo/config.toml", '[registries.a]\nindex = "https://a"\n', "token = 'SECRET'"),
        (".m2/settings.xml", "<username>me</username>", "<password>\nSECRET</password>"),
        (".gitconfig", '[url "ssh://git@a.test/"]\nsigningKey = A\n', "\ttoken = SECRET"),
        (".gradle/gradle.properties", "org.gradle.daemon=false\n", "nexusPassword=SECRET"),
    ],
)
def test_a_copy_keeps_settings_and_drops_secrets(home, tmp_path, name, kept, secret):
    write_files(home, {name: kept + secret})
    [made] = clean_copies(tmp_path / "copies")
    assert made.copy.read_text().startswith(kept) and "SECRET" not in made.copy.read_text()


def test_a_file_that_cannot_be_cleaned_is_shown_empty(home, tmp_path):
    write_files(home, {".npmrc": "_auth=SECRET".encode("utf-16")})
    assert [made.copy.read_bytes() for made in clean_copies(tmp_path / "copies")] == [b""]


@pytest.mark.parametrize("unsandboxed", [False, True])
def test_functions_and_odd_names_reach_a_command(backend, begin, monkeypatch, unsandboxed):
    monkeypatch.setenv("BASH_FUNC_module%%", "() {  echo loaded $1\n}")
    monkeypatch.setenv("spring.profiles-active", "dev")
    command = "module gcc; printenv spring.profiles-active"
    assert begin().output(command, unsandboxed=unsandboxed) == "loaded gcc\ndev\n"
