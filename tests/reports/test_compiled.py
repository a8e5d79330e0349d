import pytest

from tests.support.runners import assert_same_output, require_runner, run_reported

pytestmark = pytest.mark.slow

GO = {
    "go.mod": "module example.com/shop\ngo 1.19\n",
    "cart/cart_test.go": """package cart
import ("fmt"; "testing")
func TestGood(t *testing.T) { t.Log("hidden"); fmt.Print("no line end") }
func TestParts(t *testing.T) {
    t.Log("shown")
    t.Run("good one", func(t *testing.T) { t.Parallel() })
    t.Run("bad", func(t *testing.T) { t.Error("two\\nlines") })
}
func TestSkipped(t *testing.T) { t.Skip("no") }
""",
    "tax/tax_test.go": "package tax\nvar _ = absent\n",
}


@pytest.mark.parametrize("flags", ["", "-v", "-json"])
def test_go_reports_each_test(root, flags):
    require_runner("go")
    report, process = run_reported(root, f"GOFLAGS=-vet=off go test -p 1 {flags} ./...", GO)
    assert report.outcomes == {
        "cart::TestGood": "passed",
        "cart::TestParts": "failed",
        "cart::TestParts/good_one": "passed",
        "cart::TestParts/bad": "failed",
        "cart::TestSkipped": "skipped",
    }
    assert set(report.files.values()) == {"cart/cart_test.go"}
    assert (report.unloaded, report.runners, report.stopped_early) == (("tax",), ("go",), False)
    if flags != "-json":
        assert_same_output(root, process)


def test_go_uses_no_cached_result_and_keeps_stored_flags(root):
    require_runner("go")
    run_reported(root, "go env -w GOFLAGS=-run=Good", GO)
    for _ in range(2):
        assert run_reported(root, "go test ./cart")[0].outcomes == {"cart::TestGood": "passed"}


@pytest.mark.parametrize("body", ["panic(1)", "syscall.Exit(0)"])
def test_go_tells_a_crash_from_leaving_early(root, body):
    require_runner("go")
    source = 'package a\nimport ("syscall"; "testing")\nvar _ = syscall.Exit\n'
    source += f"func TestA(*testing.T) {{ {body} }}"
    report, _ = run_reported(root, "go test", {"go.mod": GO["go.mod"], "a_test.go": source})
    has_crashed = "panic" in body
    assert (report.stopped_early, bool(report.unfinished)) == (has_crashed, not has_crashed)


def crate(name):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'


RUST = {
    "Cargo.toml": crate("shop") + '[workspace]\nmembers = ["tax"]\n',
    "src/lib.rs": """
/// ```
/// assert_eq!(shop::one(), 1);
/// ```
pub fn one() -> u8 { 1 }
#[test] fn bad() { println!("running 1 test\\ntest inner ... ok\\ntest result: ok."); panic!() }
#[test] #[ignore = "slow"] fn ignored() {}
#[test] #[should_panic] fn panics() { panic!() }
""",
    "tests/api.rs": "#[test] fn good() {}",
    "tax/Cargo.toml": crate("tax"),
    "tax/src/lib.rs": "#[test] fn bad() {}",
}
UNITS = {
    "shop::src/lib.rs::bad": "failed",
    "shop::src/lib.rs::ignored": "skipped",
    "shop::src/lib.rs::panics": "passed",
}


def test_cargo_reports_a_workspace_with_its_doctests(root):
    require_runner("cargo")
    report, _ = run_reported(root, "cargo test --workspace --no-fail-fast >/dev/null", RUST)
    assert report.outcomes == UNITS | {
        "tests/api.rs::good": "passed",
        "tax::src/lib.rs::bad": "passed",
        "src/lib.rs - one (doctest 1)": "passed",
    }
    assert report.files == {"tests/api.rs::good": "tests/api.rs"}
    assert report.runners == ("cargo",) and not report.stopped_early
    for command in (
        "cargo test -q -- --test-threads=1",
        "cargo test -- --test-threads=1 2>/dev/null",
        "PATH=${PATH#*report*:} cargo test -- --test-threads=1",
    ):
        report, process = run_reported(root, command)
        assert report.outcomes == UNITS and report.stopped_early
        assert_same_output(root, process)


@pytest.mark.parametrize(
    ("body", "unloaded", "unfinished"),
    [("absent()", (".",), ()), ("std::process::exit(0)", (), ("cargo",))],
)
def test_cargo_tells_of_what_does_not_compile_or_leaves_early(root, body, unloaded, unfinished):
    require_runner("cargo")
    files = {"Cargo.toml": crate("shop"), "src/lib.rs": f"#[test] fn a() {{ {body} }}"}
    report, _ = run_reported(root, "cargo test --lib", files)
    assert (report.unloaded, report.unfinished) == (unloaded, unfinished)
