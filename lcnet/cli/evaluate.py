"""`lcnet eval`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lcnet.cli import options
from lcnet.cli.reading import exit_if_skipped, join_loose_fen, read_with_progress, refuse_unasked_input
from lcnet.errors import LcnetError
from lcnet.files import check_output


def run(
    sources: Annotated[
        list[str] | None,
        Argument(metavar="FEN | FILE | -", help="FENs; PGN, EPD or CSV files; or - for standard input."),
    ] = None,
    net: options.NetPath = None,
    moves: options.MoveText = "",
    top: Annotated[int | None, Option(metavar="K", min=1, help="Keep only the K most likely moves.")] = None,
    tags: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="PGN tags, EPD operations or CSV columns to copy, such as WhiteElo,Site."),
    ] = None,
    format_name: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="table (the default for FENs), jsonl (for files), csv or parquet."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write here, in the format of the suffix.")
    ] = None,
    force: options.Force = False,
    encoding: options.TextEncoding = None,
    ray: options.RayAddress = None,
    backend: options.BackendName = None,
    device: options.Device = "cpu",
    half: options.Half = False,
    threads: options.Threads = None,
    history_fill: options.HistoryFill = "fen_only",
    temperature: options.Temperature = 1.0,
    policy_head: options.PolicyHeadName = None,
    value_head: options.ValueHeadName = None,
    tensorflow_python: options.TensorFlowPython = None,
) -> None:
    """Print a net's move probabilities and value for positions or games.

    With no FEN or file, it evaluates the start position.

    \b
    Examples:
      lcnet eval --net maia-1500 --moves "e4 e5 Nf3" --top 5
      lcnet eval "8/8/4k3/8/8/3RK3/8/8 w - - 0 1" --net maia-1500
      lcnet eval games.pgn.zst --net maia-1500 --tags WhiteElo,BlackElo -o rows.parquet
    """
    from lcnet.bulk.inputs import Inputs
    from lcnet.bulk.outputs import Destination
    from lcnet.bulk.tables import read_tag_names, score_batch
    from lcnet.bulk.workers import start_workers

    inputs = Inputs(join_loose_fen(sources), moves, read_tag_names(tags or []), encoding)
    output = None if output == Path("-") else output
    destination = Destination(output, format_name, "jsonl" if inputs.files else "table", force)
    if output:
        check_output(output, force, [net, *inputs.files])
    if not (sources or moves):
        refuse_unasked_input("startpos for the start position", even_if_silent=output is not None)

    keywords = {
        "backend": backend,
        "device": device,
        "half": half,
        "threads": threads,
        "history_fill": history_fill,
        "temperature": temperature,
        "policy_head": policy_head,
        "value_head": value_head,
        "tensorflow_python": tensorflow_python,
    }
    with start_workers([net], keywords, ray) as work, read_with_progress(inputs, output is None) as batches:
        tables = (table for (table,) in work(partial(score_batch, top=top), batches))
        if not destination.write(tables, inputs.tags):
            raise LcnetError(f"there was no position to score, so nothing was written: {inputs.summary()}")
    if unseen := [name for name in inputs.tags if name.lower() in inputs.unseen_tags]:
        print(f"lcnet: the input has no tag or column called {', '.join(unseen)}", file=sys.stderr)
    exit_if_skipped(inputs)
