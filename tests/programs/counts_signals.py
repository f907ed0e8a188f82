import signal

numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH)
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGWINCH:
    print(number.name, flush=True)
