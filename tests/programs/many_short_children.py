import os

from work import steps

for _ in range(150):
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        steps(10)
        os._exit(0)
