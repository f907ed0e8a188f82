import gc
import logging

gc.disable()
gc.collect()
for _ in range(25):
    cycle = []
    cycle.append(cycle)
del cycle
assert gc.collect(1) == 25

log = logging.getLogger("shop")
log.warning("before any handler")
logging.basicConfig(level=logging.INFO, format="%(levelname)s %(funcName)s %(message)s")
log.debug("not enabled")
log.info("%d items in %s", 3, "the basket")
log.error("it failed", exc_info=KeyError("sku"))
logging.raiseExceptions = False
log.info("%d", "a bad format")
