import multiprocessing

from work import steps

import tracereel

if __name__ == "__main__":
    for count in (100, 200):
        with tracereel.record(f"{count}.reel"):
            child = multiprocessing.get_context("forkserver").Process(target=steps, args=[count])
            child.start()
            child.join()
