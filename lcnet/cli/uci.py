"""`lcnet uci`, which is also the program `lcnet-uci`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from lcnet.cli import options
from lcnet.errors import LcnetError, UsageError


def run(
    net: Annotated[
        Path | None,
        Option(
            "--net", "-n", "--weights", "-w", metavar="NET", help="A network's file or name. By default the starter."
        ),
    ] = None,
    backend: options.BackendName = None,
    device: options.Device = "cpu",
    half: options.Half = False,
    threads: options.Threads = None,
) -> None:
    """Play chess over UCI, for a GUI or lichess-bot.

    These options set the defaults of the UCI options WeightsFile, Backend, Device, Half and Threads.

    \b
    Examples:
      lcnet uci --net maia-1500
      lcnet-uci
    """
    from lcnet.engine.options import Options
    from lcnet.engine.protocol import serve

    defaults = Options(weights_file=str(net or ""), device=device, half=half)
    try:
        defaults.set("Backend", backend or "auto")
        defaults.set("Threads", str(threads or 0))
    except LcnetError as error:
        raise UsageError(error) from None
    serve(defaults)


def main() -> None:
    from lcnet.cli.main import main as lcnet

    sys.argv.insert(1, "uci")
    lcnet()
