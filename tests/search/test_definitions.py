import pytest

from kodik_cli.search.query import definition_pattern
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
    assert bool(definition_pattern(["load_it"]).match(line)) == defines


@pytest.mark.parametrize("query", ["parse_item", "Parser.parse_item()", "where is parse_item"])
def test_the_definition_comes_first(root, workspace, profile, query):
    uses = {f"parse_item_{n}.c": "x = parse_item(item);\n" * 9 for n in range(12)}
    filler = "".join(f"    step{n}(a, b, c);\n" for n in range(30))
    write_files(root, uses | {"z.c": f"API(int) parse_item(char *text)\n{{\n{filler}}}\n"})
    content = Toolbox(workspace, profile)("codebase_search", query=query).content
    assert content.split("\n\n")[1].startswith("z.c#L1")
