import os
import threading
import warnings

from work import steps


def split():
    if child := os.fork():
        os.waitpid(child, 0)
        steps(10)
    else:
        helper = threading.Thread(target=steps, args=[200], name="born in the child")
        helper.start()
        helper.join()
        steps(3000)
        os._exit(0)


warnings.simplefilter("ignore", DeprecationWarning)
threading.Thread(target=split, name="splitter").start()
