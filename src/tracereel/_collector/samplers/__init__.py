"""What the collector measures from outside the program: resources, GPUs and context switches."""
