"""The process that drains the pools into the file. It imports neither numpy nor pyarrow."""
