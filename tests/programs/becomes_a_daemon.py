import os
import time

from work import step

if os.fork():
    os._exit(0)
os.setsid()
if os.fork():
    os._exit(0)
os.closerange(0, 1024)
for _ in range(5):
    step()
    time.sleep(0.05)
