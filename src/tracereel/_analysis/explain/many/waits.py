"""Telling by a function's name that it waits for other ranks."""

import re

from tracereel._analysis.own_code import roles
from tracereel._model.rows import Row

_COLLECTIVE = re.compile(
    r"(?i:all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|^gloo:|^c10d::|^P?MPI_)"
    r"|(?<![A-Za-z])[nr]ccl|[NR]CCL|Nccl|[bB]arrier(?:[._:]*[wW]ait)?(?![A-Za-z0-9_])"
)
# A decorator wraps torch.distributed's functions, so own code seems to call only `wrapper`.
_COLLECTIVE_FILES = ("torch/distributed/c10d_logger.py", "torch/distributed/distributed_c10d.py")
_WAIT_WORD = re.compile(
    r"(?:(?<![A-Za-z])(?:wait|sync|recv|idle|gather|rendezvous)|Wait|Sync|Recv|Idle)"
    r"(?:s|ing|hroni[sz]e)?(?![a-z])"
)


def is_collective(site: Row) -> bool:
    """Whether it returns only when all ranks have come to it."""
    if site["category"] == roles.IMPORT:
        return False
    return bool(_COLLECTIVE.search(site["name"])) or (site["file"] or "").endswith(
        _COLLECTIVE_FILES
    )


def sounds_like_a_wait(site: Row) -> bool:
    """A guess, which only says which of two places is the wait."""
    is_known = site["category"] in (roles.WAIT, roles.IDLE) or is_collective(site)
    return is_known or bool(_WAIT_WORD.search(site["name"]))
