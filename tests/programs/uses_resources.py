import os
import threading
import time

from rounds import wait_for_rounds


def be_measured():
    time.sleep(0.02)  # The tests' interval.
    wait_for_rounds()


be_measured()
ballast = b"x" * 200_000_000
with open(os.devnull, "wb") as file:
    file.write(ballast[:30_000_000])
with open("/dev/zero", "rb") as file:
    file.read(50_000_000)
for _ in range(3):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
end = time.process_time() + 0.3
while time.process_time() < end:
    pass
be_measured()
time.sleep(0.3)
be_measured()
