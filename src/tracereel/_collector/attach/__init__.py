"""Recording a process that is already running, for `tracereel attach`."""
