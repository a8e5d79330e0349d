import pytest

from kodik_cli.search.symbols import definition_pattern
from tests.support.helpers import write_files
from tests.support.tools import Toolbox


@pytest.mark.parametrize(
    ("line", "defines"),
    [
        ("    async def load_it(self):", True),
        ("pub(crate) fn load_it<T>(x: T) {", True),
        ("func (s *Store) load_it() error {", True),
        ("export const load_it = async () => {", True),
        ("API(item *) load_it(const char *value)", True),
        ("static int load_it(void)", True),
        ("  public List<Item> load_it(int n) {", True),
        ("  load_it(n: number): void {", True),
        ("} load_it;", True),
        ("load_it: Final = 3", True),
        ("API(item *) load_it(const char *value);", False),
        ("    struct load_it *next;", False),
        ("    return load_it(", False),
        ("    x = load_it(a,", False),
        ("load_it(a)", False),
        ("from a import load_it", False),
        ("def load_it_all():", False),
    ],
)
def test_a_definition_is_told_from_a_use(line, defines):
    assert bool(definition_pattern("load_it").match(line)) == defines


@pytest.mark.parametrize("query", ["parse_item", "Parser.parse_item()", "where is parse_item"])
def test_the_definition_comes_first(root, workspace, profile, query):
    uses = {f"parse_item_{n}.c": "x = parse_item(item);\n" * 9 for n in range(12)}
    filler = "".join(f"    step{n}(a, b, c);\n" for n in range(30))
    write_files(root, uses | {"z.c": f"API(int) parse_item(char *text)\n{{\n{filler}}}\n"})
    content = Toolbox(workspace, profile)("codebase_search", query=query).content
    assert content.split("\n\n")[1].startswith("z.c#L1")


PYTHON = '''class User:
    def save(self):
        """Save the user, as Cart.save does: save, save."""

class Cart:
    @logged
    def save(self):
        pass

def pay(cart):
    # cart.save() comes first.
    cart.save()
'''
SCRIPT = """import { save } from "./store";
class User { save() { return "Cart.save"; } }
export class Cart {
  async save(force) {
  }
}
const pay = (cart) => { /* cart.save() */
  cart.save(); };
"""
GO = """package shop
func (u *User) save() {}
func (c *Cart[T]) save() {
}
func pay(cart Cart) { cart.save() }
"""
RUST = """impl User { fn save(&self) {} }
impl<T> Store for Cart<T> {
    fn save(&self) {}
}
fn pay(cart: Cart) { cart.save(); }
"""
RUBY = "class User\n  def save\n  end\nend\nclass Cart\n  def save\n  end\nend\n"
RUBY += "def pay\n  c.save\nend\n"


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.py", PYTHON, (7, 8)),
        ("a.js", SCRIPT, (4, 5)),
        ("a.ts", SCRIPT, (4, 5)),
        ("a.go", GO, (3, 4)),
        ("a.rs", RUST, (3, 3)),
        ("a.rb", RUBY, (6, 7)),
    ],
)
def test_a_method_is_known_by_its_class_and_told_from_its_uses(cli, root, name, text, lines):
    write_files(root, {name: text})
    first, *rest = cli("index", "search", "Cart.save", "--json").json
    assert (first["defines"], first["start_line"], first["end_line"]) == ("Cart.save", *lines)
    assert not any("defines" in hit for hit in rest)
    hits = cli("index", "search", "who calls Cart.save?", "--json").json
    assert [hit["used_in"] for hit in hits if "used_in" in hit] == ["pay"]


def test_an_inherited_method_is_found_in_the_base(cli, root):
    write_files(root, {"a.py": PYTHON, "b.py": "class Bag(Cart): ...\nclass Gift(shop.Bag): ...\n"})
    assert cli("index", "search", "Gift.save", "--json").json[0]["defines"] == "Cart.save"


@pytest.fixture
def installed(root):
    packages = "env/lib/python3.12/site-packages"
    files = {
        ".gitignore": "env\nnode_modules\n",
        "env/pyvenv.cfg": "",
        f"{packages}/aaa/core.py": "class Client:\n    def send(self): ...\n",
        f"{packages}/web_kit/api.py": "class Client:\n    def send(self):\n        retry()\n",
        "web/node_modules/@ui/dates/index.js": "exports.formatDay = function () {};\n",
        "app.py": "from web_kit import Client\nClient().send()\n",
    }
    write_files(root, files)
    return f"{packages}/web_kit/api.py"


def test_installed_packages_are_searched(root, workspace, profile, installed):
    def first(**arguments):
        return Toolbox(workspace, profile)("codebase_search", **arguments).content.split("\n")[2]

    assert first(query="Client.send") == f"{installed}#L2-L3 defines Client.send"
    assert first(query="formatDay").startswith("web/node_modules/@ui/dates/index.js#L1")
    write_files(root, {"settings.yml": "format: formatDay\n"})
    assert first(query="formatDay").startswith("settings.yml")
    assert first(query="how does it retry", path="web-kit").startswith(installed)


def test_a_denied_package_is_not_searched(cli, root, installed):
    write_files(root, {".kodikignore": "web_kit/\n"})
    assert "web_kit/" not in cli("index", "search", "Client.send").out
    cli("index", "search", "retry", "--path", "web_kit", code=3)
