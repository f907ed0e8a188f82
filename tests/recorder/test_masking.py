"""Masking SQL: no value survives, and statements that differ only in values share a name."""

import random
import sqlite3
from contextlib import closing

import pytest

from tracereel._collector.statements import MAX_LENGTH, mask_statement

SECRET, SECRET_NUMBER = "ZQZ", "7373"
AWKWARD = ["'", "''", "\\", "\\'", '"', "`", "--", "/*", "*/", "#", "$$", "$a$", "[", "]", "\n"]
AWKWARD += [" ", "%s", "?", ";", "é", "E'", "\r", " ESCAPE ", SECRET, SECRET, SECRET]


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        ('SELECT "a1", t1.b2, `c3`, [d] FROM t1', None),
        ("SELECT a FROM t WHERE b = %s AND c = %(c_1)s OR d IN ($1, :e, ?)", None),
        ("SELECT a::int4, b$1, @@version FROM t WHERE c IS NOT TRUE AND d IS NULL", None),
        (
            'SELECT 1 FROM a JOIN b ON "a"."id" = "b"."a_id"',
            'SELECT ? FROM a JOIN b ON "a"."id" = "b"."a_id"',
        ),
        ('UPDATE t SET "n" = "n" - 1', 'UPDATE t SET "n" = "n" - ?'),
        ("SELECT 'it''s', E'it\\'s', N'a', U&'\\0061', B'01', x'ff'", "SELECT ?, ?, ?, ?, ?, ?"),
        ("SELECT $$it's$$, $a$ $$ $A$ $a$, q'[it's]'", "SELECT ?, ?, ?"),
        ("SELECT 1, -2, .5, 6., 1e-9, 0xFF, 1_000, true", "SELECT ?, ?, ?, ?, ?, ?, ?, ?"),
        ("SELECT a[1:2], b %(7), c-1", "SELECT a[?:?], b %(?), c-?"),
        ("SELECT data #> '{a}', ARRAY['x]', 'y'] FROM t", "SELECT data #> ?, ARRAY[?, ?] FROM t"),
        ("  SELECT /* user=7 */ a -- it's\n\tFROM t # note", "SELECT a FROM t"),
        ("SELECT /* a /* b */ c */ d", "SELECT d"),
        ("SELECT a FROM t WHERE b = 'cut of", "SELECT a FROM t WHERE b = ?"),
        (
            'SELECT a FROM t WHERE b = "bob" OR c IN ("x", "y")',
            "SELECT a FROM t WHERE b = ? OR c IN (?, ?)",
        ),
        ('INSERT INTO "t" ("a") VALUES ("x"), ("y")', 'INSERT INTO "t" ("a") VALUES (?), (?)'),
        ("CREATE USER a IDENTIFIED BY hunter", "CREATE USER a IDENTIFIED BY ?"),
        (
            "WHERE a LIKE %s ESCAPE '\\' AND b = 'x' LIMIT 1",
            "WHERE a LIKE %s ESCAPE ? AND b = ? LIMIT ?",
        ),
        ("SELECT 'a\ud800', b\0", "SELECT ?, b"),
        ("", None),
    ],
)
def test_text(sql, text):
    assert mask_statement(sql).text == (sql if text is None else text)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT md5(?), aes_decrypt(c, ?), db.f(?), trim(? FROM ?), if(a, (?), ?) FROM t",
        "SELECT a FROM t JOIN u ON md5(?) = b WHERE c LIKE concat(?, ?, ?) OR d = BINARY ?",
        'SELECT "a" FROM t WHERE b BETWEEN ? AND ? AND "c" IS NOT ? AND d IS DISTINCT FROM ?',
        "SELECT CASE a WHEN ? THEN b || ? END, group_concat(a SEPARATOR ?) FROM t",
        "SELECT a FROM t WHERE MATCH (a) AGAINST (?) AND b RLIKE ? AND c > DATE ? AND d = (?) ?",
        'INSERT INTO db.t ("a") VALUE (?), (?) ON DUPLICATE KEY UPDATE "a" = _utf8 ?',
        'INSERT INTO "t" VALUES (?, ?), (?, ?)',
        "INSERT INTO t SELECT ?, ?",
        "CREATE USER a IDENTIFIED WITH b BY ?, c IDENTIFIED WITH d AS ?",
        "LOAD DATA INFILE ? INTO TABLE t FIELDS TERMINATED BY ?",
        # Names, as Django and SQLAlchemy write them.
        'SELECT COUNT("t"."id") AS "n", lower(t."order") FROM "t" WHERE "t"."a" = ? ORDER BY "n"',
        'SELECT MAX("__col1") FROM (SELECT "t"."a" AS "__col1" FROM "t" JOIN "u" "T3") "s"',
        'INSERT INTO t ("a", "b") VALUES (?, ?) ON CONFLICT("c") DO UPDATE SET "d" = EXCLUDED."e"',
        'UPDATE "t" SET "a" = lower(?), "b" = ?::"Mood" WHERE ("c" = ? OR NOT "d") RETURNING "e"',
        'CREATE TABLE "t" ("a" text COLLATE "C" REFERENCES u ("b"), "c" int, PRIMARY KEY ("d"))',
        'CREATE INDEX "i" ON t ("a", "b")',
    ],
)
def test_double_quotes_hold_a_value_or_a_name(text):
    assert mask_statement(text.replace("?", f'"{SECRET}"')).text == text


@pytest.mark.parametrize(
    ("name", "statements"),
    [
        (
            "WHERE a = ?",
            [f"WHERE a = {a}" for a in ("%s", "%(a)s", "$12", ":a", "@a", "?1", "-7", "'';")],
        ),
        (
            "WHERE a IN (...)",
            ["WHERE a IN (1)", "WHERE a IN ($1::INTEGER, $2::INTEGER)", "WHERE a IN (%(a_1)s, %(a"],
        ),
        (
            "WHERE (a, b) IN (...)",
            ["WHERE (a, b) IN ((1, 2), (3, 4))", "WHERE (a, b) IN (VALUES (?, ?))"],
        ),
        ("WHERE a IN (SELECT b FROM t LIMIT ?)", ["WHERE a IN (SELECT b FROM t LIMIT 3)"]),
        (
            "WHERE a = ANY(ARRAY[...])",
            ["WHERE a = ANY(ARRAY[1])", "WHERE a = ANY(ARRAY['a', 'b'])"],
        ),
        (
            "INSERT INTO t (a, b) VALUES (?, ?) RETURNING id",
            [
                f"INSERT INTO t (a, b) VALUES {rows} RETURNING id"
                for rows in ("(%s, NULL)", "(1, 2), (now(), DEFAULT)")
            ],
        ),
        (
            "INSERT INTO t VALUES (?)",
            ["INSERT INTO t VALUES (1),", "INSERT INTO t VALUES " + "(10), " * 20_000],
        ),
        (
            "SET a = CASE WHEN id = ? THEN ? ELSE NULL END",
            [f"SET a = CASE {'WHEN id = %s THEN %s ' * n}ELSE NULL END" for n in (1, 2, 5)],
        ),
        (
            "SAVEPOINT ?",
            [
                'SAVEPOINT "s1402_x1"',
                "SAVEPOINT sa_savepoint_2",
                "SAVEPOINT __asyncpg_savepoint_a__;",
            ],
        ),
        ("RELEASE ?", ['RELEASE "_pg3_1"']),
        ("ROLLBACK TO SAVEPOINT ?", ['ROLLBACK TO SAVEPOINT "s1402_x1"']),
        ("ROLLBACK WORK", ["ROLLBACK WORK"]),
        (
            "DECLARE ? NO SCROLL CURSOR FOR SELECT a",
            ['DECLARE "_django_curs_14_sync_1" NO SCROLL CURSOR FOR SELECT a'],
        ),
        ("FETCH FORWARD ? FROM ?", ['FETCH FORWARD 100 FROM "c_7f3a_1"']),
    ],
)
def test_names(name, statements):
    assert {mask_statement(sql).name for sql in statements} == {name}


def test_a_long_statement_keeps_its_table_and_its_conditions():
    columns = ", ".join(f"column_{n}" for n in range(2000))
    for text in mask_statement(f"SELECT {columns} FROM t WHERE a = 1"):
        assert len(text) <= MAX_LENGTH
        assert text.endswith("column_1999 FROM t WHERE a = ?")


def awkward_text(rng):
    return "".join(rng.choices(AWKWARD, k=rng.randrange(7)))


def standard(text):
    return "'" + text.replace("'", "''") + "'"


def escaped(text, quote="'"):
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


def line_comment(text, start="-- "):
    return start + text.replace("\n", "").replace("\r", "") + "\n0"


def flat(text):
    return text.replace("*", "")


def name_in(quotes):
    """A name may hold all that a value does, but is no secret."""
    opening, closing = quotes
    return lambda text: (
        f"0 AS {opening}a{text.translate(dict.fromkeys(map(ord, quotes + SECRET)))} {closing}"
    )


#: For each dialect, the ways to write a column of a SELECT with a text in it.
SPELLINGS = {
    "sqlite": [
        standard,
        line_comment,
        lambda text: f"/* /* {flat(text)} */ 0",
        name_in("[]"),
        name_in('""'),
        name_in("``"),
        lambda text: f"{standard(text)} LIKE 'a' ESCAPE '\\'",
    ],
    "postgresql": [
        standard,
        line_comment,
        name_in('""'),
        lambda text: f"E{escaped(text)}",
        lambda text: f"$tag${text}$tag$",
        lambda text: f"/* /* {flat(text)} */ {flat(text)} */ 0",
        lambda text: f"ARRAY[{standard(text)}, {standard(text)}]",
    ],
    "mysql": [
        escaped,
        line_comment,
        name_in("``"),
        lambda text: line_comment(text, "# "),
        lambda text: f"/* /* {flat(text)} */ 0",
        lambda text: "a = " + escaped(text, '"'),
        lambda text: f"1--{escaped(text)}",
    ],
}
NUMBERS = ["{}", "-{}.{}", ".{}", "1e-{}", "0x{}", "x'{}'", "(1 %({}))"]


def assert_masked(sql):
    for text in mask_statement(sql):
        assert SECRET[0] not in text, sql
        assert SECRET_NUMBER[0] not in text, sql


@pytest.mark.parametrize("dialect", SPELLINGS)
def test_a_planted_secret_never_survives(dialect):
    rng = random.Random(dialect)
    with closing(sqlite3.connect(":memory:")) as database:
        for _ in range(1000):
            spellings = rng.choices(SPELLINGS[dialect], k=rng.randint(1, 4))
            columns = [spell(awkward_text(rng)) for spell in spellings]
            columns.append(rng.choice(NUMBERS).replace("{}", SECRET_NUMBER))
            rng.shuffle(columns)
            sql = f"SELECT {', '.join(columns)}"
            if dialect == "sqlite":  # SQLite itself agrees on where each column ends.
                assert len(database.execute(sql).fetchone()) == len(columns)
            assert_masked(sql)
            assert_masked(sql[: rng.randrange(len(sql))])


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "mysql"])
def test_values_that_sqlalchemy_writes_into_a_statement(dialect):
    sa = pytest.importorskip("sqlalchemy")
    target = sa.engine.make_url(f"{dialect}://").get_dialect()()
    rng, users = random.Random(dialect), sa.table("users1", sa.column("name"), sa.column("age"))
    for _ in range(100):
        a, b, c = (awkward_text(rng) for _ in range(3))
        conditions = users.c.name == a, users.c.name.in_([b, c]), users.c.age > int(SECRET_NUMBER)
        query = sa.select(users.c.age).where(*conditions)
        sql = str(query.compile(dialect=target, compile_kwargs={"literal_binds": True}))
        assert_masked(sql)
        if "\\" not in sql:
            assert mask_statement(sql).name == (
                "SELECT users1.age FROM users1"
                " WHERE users1.name = ? AND users1.name IN (...) AND users1.age > ?"
            )


def test_any_text_gives_a_bounded_result():
    rng = random.Random(0)
    words = [
        *AWKWARD,
        *"(),.-+:@$%1",
        "IN",
        "VALUES",
        "WHEN",
        "END",
        "ARRAY",
        "SAVEPOINT",
        "\udc80",
    ]
    texts = ["".join(rng.choices(words, k=rng.randrange(12))) for _ in range(3000)]
    for sql in [*texts, "(" * 100_000, "a," * 100_000]:
        for text in mask_statement(sql):
            assert len(text) <= MAX_LENGTH
            assert text.encode().decode() == " ".join(text.split())
