"""SQL statements without the values in them, and their shapes for grouping.

A statement's dialect is not known, and it may be cut off anywhere. So whatever may be a value is
masked. Every step is one pass over the text, whatever the text is.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

MAX_LENGTH = 4000
"""Characters in a statement's name or text."""
_MAX_READ = 64_000
_MASK = "?"


class Statement(NamedTuple):
    name: str
    """The shape, which is the same however many values there are and however they are passed."""
    text: str
    """The statement with each literal masked, and without comments."""


def _cached(function: Callable[[str], Statement]) -> Callable[[str], Statement]:
    """Remembers many short statements, and a few long ones such as those of a bulk insert."""
    for_short = functools.lru_cache(maxsize=1024)(function)
    for_long = functools.lru_cache(maxsize=16)(function)
    return lambda sql: for_short(sql) if len(sql) <= MAX_LENGTH else for_long(sql)


def mask_statement(sql: str) -> Statement:
    """`sql` as it may be recorded."""
    return _mask(sql[:_MAX_READ])


@_cached
def _mask(sql: str) -> Statement:
    sql = sql.encode(errors="replace").decode()  # Lone surrogates cannot be stored.
    sql = _without_strings_and_comments(sql)
    # Statements that differ only in their values are now equal, and share the slow part.
    return _mask_the_rest(_NAME_OR_NUMBER.sub(lambda found: found[1] or "0", sql))


@_cached
def _mask_the_rest(sql: str) -> Statement:
    tokens = _without_quoted_values(_masked_tokens(sql))
    return Statement(name=_joined(_shape(tokens)), text=_joined(tokens))


# Strings and comments


def _quoted(quote: str, *, backslashes: bool) -> str:
    """A pattern for the opening quote and what is inside, where a doubled quote is text."""
    if backslashes:
        return rf"{quote}(?:[^{quote}\\]+|\\.?|{quote}{quote})*"
    return rf"{quote}(?:[^{quote}]+|{quote}{quote})*"


def _dialect(*, backslashes: bool = False, comment: str = "", name: str = "") -> re.Pattern[str]:
    """A pattern that finds one dialect's strings, comments and quoted names."""
    strings = [
        r"(?<=\bescape )'\\'(?!')",  # Django writes this after each LIKE on SQLite.
        r"(?<![\w$])e" + _quoted("'", backslashes=True) + "'?",
        r"(?<![\w$])n?q'(?:\[.*?(?:\]'|\Z)|\{.*?(?:\}'|\Z)|\(.*?(?:\)'|\Z)|<.*?(?:>'|\Z))",
        r"(?<![\w$])n?q'(?P<fence>[^\s'\w]).*?(?:(?P=fence)'|\Z)",
        r"(?:(?<![\w$])(?:[bnx]|u&))?" + _quoted("'", backslashes=backslashes) + "'?",
        r"(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?-i:(?P=tag))|\Z)",
    ]
    quoted_name = _quoted('"', backslashes=backslashes)
    return re.compile(
        r"(?=[-/#\[`\"'$]|[bnxequ][q&'])(?:"  # Skips all else quickly.
        rf"(?P<string>{'|'.join(strings)})"
        rf"|(?P<comment>{comment})"
        rf'|(?P<name>{quoted_name}(?:"|(?P<unclosed>))|{name}))',
        re.DOTALL | re.IGNORECASE,
    )


_BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_BACKTICKS = r"`[^`]*`"
_POSTGRESQL = _dialect(comment=r"--[^\n\r]*|(?P<nesting>/\*)", name=_BACKTICKS)
_SQLITE = _dialect(
    comment=rf"--[^\n]*|{_BLOCK_COMMENT}", name=rf"{_BACKTICKS}|(?<![\w\])\"])\[[^\[\]]*\]"
)
_MYSQL = _dialect(
    backslashes=True, comment=rf"(?:--(?!\S)|#(?![>-]))[^\n]*|{_BLOCK_COMMENT}", name=_BACKTICKS
)
_DIALECTS_MAY_DIFFER = re.compile(r"[\\#\[\r]|/\*|--\S")
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class _Piece(NamedTuple):
    start: int
    end: int
    kind: Literal["string", "comment", "name"]


def _without_strings_and_comments(sql: str) -> str:
    """Hides what is a string or a comment in any dialect, and a quoted name unless all agree on it.

    They disagree on where a string ends, as in `'a\\'`. Going by the wrong one would turn the rest
    of the statement inside out, and show exactly its strings.
    """
    dialects = [_POSTGRESQL, _SQLITE, _MYSQL] if _DIALECTS_MAY_DIFFER.search(sql) else [_SQLITE]
    votes = Counter(piece for dialect in dialects for piece in _pieces(sql, dialect))
    kept: list[str] = []
    position = 0
    for (start, end, kind), count in sorted(votes.items()):
        if kind == "name" and count == len(dialects):
            continue
        if start >= position:
            kept += [sql[position:start], " " if kind == "comment" else _STRING]
        elif kind == "string" and end > position:
            kept[-1] = _STRING
        position = max(position, end)
    return "".join(kept) + sql[position:]


def _pieces(sql: str, dialect: re.Pattern[str]) -> Iterator[_Piece]:
    position = 0
    while found := dialect.search(sql, position):
        position = found.end()
        if found["string"] or found["unclosed"] is not None:
            yield _Piece(found.start(), position, "string")
        elif found["comment"]:
            if dialect is _POSTGRESQL and found["nesting"]:
                position = _end_of_nested_comment(sql, position)
            yield _Piece(found.start(), position, "comment")
        elif not found[0].startswith("["):  # To the others, that is an index.
            yield _Piece(found.start(), position, "name")


def _end_of_nested_comment(sql: str, position: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, position):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(sql)


# Tokens

_STRING = "'"
"""What stands for a string between the two steps. No other quote is left outside of names."""
_NUMBER = r"\d(?:[eE][-+]\d|[\w.])*"
_NAME_OR_NUMBER = re.compile(rf'("[^"]*"|`[^`]*`)|(?<![\w$]){_NUMBER}')
_TOKEN = re.compile(
    rf"""(?P<space>[\s\x00-\x1f]*)(?:
      (?P<placeholder>%\([\w.]*(?:\)[sbt]\b|\)?\Z)|%[sbt]\b|\$\d+\b
                      |(?<![\w:@\])])[:@$][^\W\d]\w*)
    | (?P<literal>'|\?\d*|(?:(?<![\w:\])]):|(?<![\w"`\])])\.)?{_NUMBER})
    | (?P<word>\w[\w$]*)
    | (?P<quoted>"(?:[^"]+|"")*"?)
    | (?P<other>`[^`]*`|::|[<>!=]=|<>|\|\||.|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_BEFORE_A_SIGN = {"=", "==", "<>", "!=", "<", ">", "<=", ">=", "(", "[", ",", "+", "-", "*", "/"}
_BEFORE_A_SIGN |= {"LIKE", "BETWEEN", "THEN", "ELSE", "DEFAULT"}
_BEFORE_A_SIGN |= {"SELECT", "WHEN", "AND", "OR", "LIMIT", "OFFSET"}


class _Token(NamedTuple):
    space: str
    """One blank if there was any space before it."""
    kind: str
    text: str

    @property
    def key(self) -> str:
        return self.text.upper()

    def masked(self) -> "_Token":
        return _Token(self.space, "literal", _MASK)


def _masked_tokens(sql: str) -> list[_Token]:
    """The tokens of a statement that has no strings, with the other literals masked too."""
    tokens: list[_Token] = []
    earlier = previous = ""
    for found in _TOKEN.finditer(sql):
        kind = found.lastgroup or "other"
        if not found[kind]:
            break
        token = _Token(" " if found["space"] else "", kind, " ".join(found[kind].split()))
        key = token.key
        if kind == "literal":
            token = token.masked()
            if previous in ("-", "+") and earlier in _BEFORE_A_SIGN:
                token = tokens.pop().masked()
        elif kind == "word":
            is_truth_value = key in ("TRUE", "FALSE") and "IS" not in (earlier, previous)
            if is_truth_value or (earlier, previous) == ("IDENTIFIED", "BY"):
                token = token.masked()
        tokens.append(token)
        earlier, previous = previous, key
    return tokens


def _joined(tokens: list[_Token]) -> str:
    text = "".join([token.space + token.text for token in tokens]).lstrip()
    if len(text) <= MAX_LENGTH:
        return text
    # The middle goes, since the table and the conditions come after a long list of columns.
    half = (MAX_LENGTH - len(" ... ")) // 2
    return f"{text[:half]} ... {text[-half:]}"


# Double quotes

_BEFORE_A_NAME = {"", "(", ",", "SELECT", "DISTINCT", "FROM", "JOIN", "ON", "WHERE", "AND", "OR"}
_BEFORE_A_NAME |= {"NOT", "HAVING", "CASE", "UPDATE", "SET", "RETURNING", "OF", "USING", "TO"}
_BEFORE_A_NAME |= {"COLUMN", "CONSTRAINT", "INDEX", "SCHEMA", "DATABASE", "SEQUENCE", "TYPE"}
_BEFORE_A_NAME |= {"ADD", "ALTER", "DROP", "RENAME", "TRUNCATE", "ONLY", "RECURSIVE", "DECLARE"}
_BEFORE_A_TABLE = {"INTO", "TABLE", "VIEW", "REFERENCES", "EXISTS", "WITH", "COPY"}
_BEFORE_A_NAME |= _BEFORE_A_TABLE
_BEFORE_COLUMNS = {"KEY", "UNIQUE", "CHECK", "CONFLICT", "FILTER", "COUNT", "SUM", "AVG"}


def _without_quoted_values(tokens: list[_Token]) -> list[_Token]:
    """To MySQL and SQLite, `"a"` may be a string. It stays only if it is a name somewhere."""
    names = {token.key for token in _quoted_names(tokens)}
    return [t.masked() if t.kind == "quoted" and t.key not in names else t for t in tokens]


def _quoted_names(tokens: list[_Token]) -> Iterator[_Token]:
    """The tokens in double quotes that stand where a name is expected."""
    keys = ["", "", *(token.key for token in tokens), ""]
    has_columns, is_about_a_login = "FROM" in keys, "IDENTIFIED" in keys
    holds_names = [True]  # For the statement, and for each open bracket.
    is_in_between = follows_a_name = False
    for index, token in enumerate(tokens):
        earlier, previous, key, following = keys[index : index + 4]
        if previous == "BETWEEN":
            is_in_between = True
        if previous == "AND" and is_in_between:
            expects_a_name = is_in_between = False
        elif is_about_a_login or earlier == "IS" or (earlier, previous) == ("DISTINCT", "FROM"):
            expects_a_name = False
        elif previous == "BY":
            expects_a_name = earlier in ("ORDER", "GROUP", "PARTITION")
        elif previous in (".", "::", "AS", "COLLATE", *_ENDS_WITH_A_NAME) or follows_a_name:
            expects_a_name = True
        else:
            expects_a_name = holds_names[-1] and previous in _BEFORE_A_NAME

        follows_a_name = token.kind == "quoted" and (expects_a_name or following == ".")
        if follows_a_name:
            yield token
        elif key in _CLOSERS:
            # Without the space, as in `ON md5(`, the word is more likely a function than a table.
            follows_a_table = earlier in _BEFORE_A_TABLE or (token.space and earlier in ("ON", "."))
            lists_columns = previous in _BEFORE_COLUMNS or bool(follows_a_table)
            is_row = previous in ("VALUES", "VALUE") or (earlier, previous) == (")", ",")
            holds_names.append(key == "(" and not is_row and (expects_a_name or lists_columns))
        elif key in _CLOSERS.values() and len(holds_names) > 1:
            follows_a_name = holds_names.pop()  # A subquery may have an alias, as a table may.
        elif key == "SELECT":
            holds_names[-1] = has_columns


# Shapes

_ELLIPSIS = _Token("", "other", "...")
_ENDS_WITH_A_NAME = ("SAVEPOINT", "RELEASE", "CLOSE", "FETCH", "MOVE", "DEALLOCATE")
_CLOSERS = {"(": ")", "[": "]"}


def _shape(tokens: list[_Token]) -> list[_Token]:
    tokens = [token.masked() if token.kind == "placeholder" else token for token in tokens]
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    return _without_repeated_cases(_without_lists(_without_generated_name(tokens)))


def _without_generated_name(tokens: list[_Token]) -> list[_Token]:
    """Masks the name of a savepoint, a cursor or a prepared statement. Libraries number them."""
    if len(tokens) < 2:
        return tokens
    verb = tokens[0].key
    is_partial_rollback = verb == "ROLLBACK" and any(token.key == "TO" for token in tokens[1:3])
    if verb in _ENDS_WITH_A_NAME or is_partial_rollback:
        index = len(tokens) - 1
    elif verb == "DECLARE" and any(token.key == "CURSOR" for token in tokens[2:8]):
        index = 1
    else:
        return tokens
    if tokens[index].key == "ALL":
        return tokens
    return [*tokens[:index], tokens[index].masked(), *tokens[index + 1 :]]


def _without_lists(tokens: list[_Token]) -> list[_Token]:
    """Makes `IN (...)` of a list of values, and keeps only the first row of `VALUES`."""
    ends = _group_ends(tokens)
    kept: list[_Token] = []
    rows_end = -1  # Where the first row of the latest VALUES ends.
    index = 0
    while index < len(tokens):
        token = tokens[index]
        previous = kept[-1].key if kept else ""
        is_after_a_row = index == rows_end and token.text == ","
        if is_after_a_row and (index + 1 == len(tokens) or tokens[index + 1].text == "("):
            index = rows_end = ends.get(index + 1, len(tokens))
            continue
        if token.text in _CLOSERS:
            if previous in ("IN", "ARRAY") and _starts_with_a_value(tokens, index + 1):
                kept += [token, _ELLIPSIS, _Token("", "other", _CLOSERS[token.text])]
                index = ends[index]
                continue
            if previous == "VALUES" and index > rows_end:
                rows_end = ends[index]
        if index < rows_end and token.key in ("NULL", "DEFAULT"):
            token = token.masked()
        kept.append(token)
        index += 1
    return kept


def _group_ends(tokens: list[_Token]) -> dict[int, int]:
    """For each opening bracket, the index after its closing one, or the end if that is cut off."""
    ends: dict[int, int] = {}
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.text in _CLOSERS:
            opened.append(index)
            ends[index] = len(tokens)
        elif token.text in (")", "]") and opened:
            ends[opened.pop()] = index + 1
    return ends


def _starts_with_a_value(tokens: list[_Token], index: int) -> bool:
    """Whether a list is one of values or of rows of them, and not a subquery."""
    for token in tokens[index : index + 4]:
        if token.key not in ("(", "[", "VALUES", "CAST", "DATE", "TIMESTAMP", "UUID"):
            return token.key in (_MASK, "NULL")
    return False


def _without_repeated_cases(tokens: list[_Token]) -> list[_Token]:
    """Keeps one of equal `WHEN` branches in a row. A bulk update has one for each of its rows."""
    kept: list[_Token] = []
    last_branch: list[str] = []
    start, is_in_branch = 0, False
    for token in tokens:
        key = token.key
        if key in ("WHEN", "ELSE", "END", "CASE"):
            branch = [each.text for each in kept[start:]] if is_in_branch else []
            if branch and branch == last_branch:
                del kept[start:]
            start, is_in_branch, last_branch = len(kept), key == "WHEN", branch
        kept.append(token)
    return kept
