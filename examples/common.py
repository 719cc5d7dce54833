"""What the examples share: a broker of their own to kill, and a consumer that can die.

The broker is $FLUSHLINE, or else the `flushline` on the PATH.
"""

import multiprocessing
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

FLUSHLINE = os.environ.get("FLUSHLINE", "flushline")


class Broker:
    def __init__(self, directory: Path, address: str) -> None:
        self.directory, self.address = directory, address
        self.start()

    def start(self) -> None:
        settings = {
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.directory / "data",
            "metrics.listener": "",
            "http.listener": "",
            "journal.bytes": 8 << 20,
            "group.initial.rebalance.delay.ms": 0,
        }
        overrides = [f"--override={name}={value}" for name, value in settings.items()]
        log = self.directory / "log"
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [FLUSHLINE, "serve", *overrides], stdout=subprocess.PIPE, stderr=errors, text=True
            )
        if not any(line.startswith("ready") for line in self.process.stdout or ()):
            raise SystemExit(log.read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()

    def crash_and_restart(self) -> None:
        print("  the broker is killed, and starts again")
        self.kill()
        self.start()

    def create(self, topic: str) -> None:
        command = [FLUSHLINE, "topics", "--bootstrap-server", self.address, "--topic", topic]
        subprocess.run([*command, "--create"], stdout=subprocess.DEVNULL, check=True)

    def write(self, topic: str, values: list[str]) -> None:
        command = [FLUSHLINE, "produce", "--bootstrap-server", self.address, "--topic", topic]
        subprocess.run(command, input="\n".join(values), text=True, check=True)

    def read(self, topic: str, isolation: str = "read_uncommitted") -> list[str]:
        command = [FLUSHLINE, "consume", "--bootstrap-server", self.address, "--topic", topic]
        command += ["--from-beginning", "--exit-at-end", "--isolation-level", isolation]
        return subprocess.check_output(command, text=True).split()


@contextmanager
def broker() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as directory, socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        running = Broker(Path(directory), f"127.0.0.1:{reservation.getsockname()[1]}")
        try:
            yield running
        finally:
            running.kill()


def consumer_settings(address: str) -> dict[str, str]:
    return {
        "bootstrap.servers": address,
        "group.id": "billing",
        # A static member replaces its dead predecessor at once, without a session timeout.
        "group.instance.id": "worker",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": "false",
    }


def die() -> None:
    print("  the consumer is killed", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def process(order: str, output: Path) -> None:
    print(f"  processed order {order}", flush=True)
    with output.open("a") as file:
        print(order, file=file)


def process_five_orders(consume: Callable[[str, Path, str | None], None]) -> list[str]:
    """Runs a consumer that dies at order 3, crashes the broker, and runs one that finishes."""
    with broker() as running:
        running.write("orders", ["1", "2", "3", "4", "5"])
        output = running.directory / "output"

        def run(die_at: str | None) -> None:
            child = multiprocessing.Process(target=consume, args=(running.address, output, die_at))
            child.start()
            child.join()

        run(die_at="3")
        running.crash_and_restart()
        run(die_at=None)
        return output.read_text().split()
