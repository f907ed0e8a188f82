"""Index Python's own standard library: a small multi-threaded program to profile.

A reader feeds source files through a queue to three workers, which parse them and count words.
The main thread merges their results and looks for names that are nearly the same.
"""

import ast
import difflib
import io
import queue
import sysconfig
import threading
import tokenize
from collections import Counter
from pathlib import Path

import tracereel

WORKERS = 3
MODULES = ("argparse", "calendar", "configparser", "difflib", "fractions", "ipaddress", "pprint")


class Definitions(ast.NodeVisitor):
    def __init__(self):
        self.names = []

    def visit_FunctionDef(self, node):
        self.names.append(node.name)
        self.generic_visit(node)


def words_in_comments(source):
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            yield from (word.lower() for word in token.string.split() if word.isalpha())


def index_file(source):
    definitions = Definitions()
    definitions.visit(ast.parse(source))
    return definitions.names, Counter(words_in_comments(source))


def read_files(jobs):
    library = Path(sysconfig.get_path("stdlib"))
    for module in MODULES:
        jobs.put((module, (library / f"{module}.py").read_text(encoding="utf-8")))
        tracereel.counter("queued files", jobs.qsize())
    for _ in range(WORKERS):
        jobs.put(None)


def work(jobs, results):
    for module, source in iter(jobs.get, None):
        with tracereel.zone("index", category="job", text=module):
            results.put(index_file(source))


def near_duplicates(names):
    for position, name in enumerate(names):
        for other in difflib.get_close_matches(name, names[position + 1 :], cutoff=0.92):
            yield name, other


def main():
    jobs, results = queue.Queue(maxsize=2), queue.Queue()
    threading.Thread(target=read_files, args=(jobs,), name="reader").start()
    for number in range(WORKERS):
        threading.Thread(target=work, args=(jobs, results), name=f"worker {number}").start()

    names, words = set(), Counter()
    for _ in MODULES:
        found, counted = results.get()
        names.update(found)
        words += counted
    tracereel.message("all files are indexed")
    similar = list(near_duplicates(sorted(names)))
    print(f"{len(names)} function names, {len(similar)} near duplicates, {len(words)} words")


if __name__ == "__main__":
    main()
