"""Here-documents that only spell out text, as in `git commit -m "$(cat <<'EOF' … EOF)"`."""

import re
import shlex

from kodik_cli.shell.words import TOKEN

_OPENER = r"""<<(?P<dash>-?)[ \t]*(?P<name>'[\w-]+'|"[\w-]+"|\\?[\w-]+)[ \t]*\n"""
_AS_ARGUMENT = re.compile(rf""""\$\(\s*cat[ \t]*{_OPENER}""")
_AS_MESSAGE = re.compile(rf"(?P<option>(?:-[a-z]*F[ \t]*|--(?:body-)?file[= ])-)[ \t]*{_OPENER}")
# Past one of these, only a full parser can tell commands from text.
_UNSURE = re.compile(r"<<|`|\$[({\[]")


def inline_literals(source: str) -> str:
    """The same script, with each such here-document as the quoted word that it amounts to."""
    if "<<" not in source:
        return source
    done, position = "", 0
    while token := TOKEN.match(source, position):
        if literal := _literal_at(source, position):
            text, position = literal
            done += text
        elif _is_unsure(token):
            break
        else:
            done, position = done + token[0], token.end()
    return done + source[position:]


def _is_unsure(token: re.Match[str]) -> bool:
    if token.lastgroup == "plain":
        return token[0].startswith(("#", "'", '"', "`", "$"))
    return token.lastgroup != "single" and bool(_UNSURE.search(token[0]))


def _literal_at(source: str, position: int) -> tuple[str, int] | None:
    """What stands for the here-document that begins here, and where it ends."""
    opener = _AS_ARGUMENT.match(source, position) or _AS_MESSAGE.match(source, position)
    if opener is None:
        return None
    name, indent = opener["name"].strip("'\"\\"), r"\t*" * bool(opener["dash"])
    # Inside `$(`, bash also ends the text at a line that merely begins with the name.
    closer = re.compile(rf"(?m)^{indent}{name}(?=$|.*\))").search(source, opener.end())
    if closer is None:
        return None
    body = source[opener.end() : closer.start()]
    if name == opener["name"] and re.search(r"[$`\\]", body):
        return None
    if opener.re is _AS_MESSAGE:
        is_closed = source[closer.end() : closer.end() + 1] in ("", "\n")
        return (opener["option"], closer.end()) if is_closed else None
    end = re.compile(r'(?:\n\s*)?\)"').match(source, closer.end())
    text = re.sub(rf"(?m)^{indent}", "", body).rstrip("\n")
    return (shlex.quote(text), end.end()) if end else None
