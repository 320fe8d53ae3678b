"""`lcnet compile`"""

import logging


def run() -> None:
    """Compile all of lcnet for this CPU, and keep the code for every later command.

    It is kept in NUMBA_CACHE_DIR if that is set, else beside lcnet's source, else in the user's cache folder. Later
    runs need only read it, on the same kind of CPU.

    \b
    Example:
      lcnet compile
    """
    from lcnet.precompile import compile_all

    logging.getLogger("lcnet").setLevel(logging.ERROR)  # The notice of a first start would point to this command.
    print(f"Compiled for this CPU. The code is in {compile_all()}")
