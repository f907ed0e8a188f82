"""`tracereel record` with `--keep-slow`, which also writes the same events in full to full.reel.

It copies each row as it reaches the keeper, so the two files must add up to the same.
"""

import sys

from tracereel._cli.main import main
from tracereel._collector.collector import Collector
from tracereel._collector.keeping.choosing import Chooser
from tracereel._collector.keeping.keeper import Keeper
from tracereel._collector.tables import chunks_of_rows, detailed_zones_payload
from tracereel._model.rows import TOTALS_TABLES
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import Kind

CONTEXT = ("requests", "queries", "http_calls", "request_work")
OTHERS = ("instants", "counters", "switches", "spans")
REPLACED = ("zones", "kept_ranges", *CONTEXT, *OTHERS, *TOTALS_TABLES)
payloads = []


def around(owner, name):
    def decorate(wrapper):
        inner = getattr(owner, name)
        setattr(owner, name, lambda *words, **named: wrapper(inner, *words, **named))

    return decorate


@around(Chooser, "note_zones")
def copy_zones(inner, chooser, columns, unfinished):
    payloads.append(detailed_zones_payload(columns, {}))
    inner(chooser, columns, unfinished)


@around(Keeper, "_take_new")
def copy_rows(inner, keeper):
    tables = keeper._tables
    found = [(table, list(tables.context_rows.get(table, ()))) for table in CONTEXT]
    found += [(table, tables._rows.get(table, [])) for table in OTHERS]
    payloads.extend(make() for table, rows in found for make in chunks_of_rows(table, rows))
    inner(keeper)


@around(Collector, "finish")
def write_in_full(inner, collector, ending):
    inner(collector, ending)
    kept = ChunkFile("run.reel", "run.reel")
    with open("full.reel", "wb") as file, Appender(file, parse_settings()) as appender:
        for chunk in kept.chunks:
            if chunk.table not in REPLACED and chunk.kind not in (Kind.INDEX, Kind.END):
                appender.add_stored(chunk, kept.stored(chunk))
        for payload in payloads:
            appender.add(lambda payload=payload: payload)
        appender.set_metadata({"keeps_slow": False})
        appender.finish()


sys.argv[1:1] = ["record", "-o", "run.reel"]
sys.exit(main())
