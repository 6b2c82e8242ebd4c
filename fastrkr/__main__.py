"""The entry point of the `fastrkr` program."""

import gc

from fastrkr.cli import app


def run_program() -> None:
    # Importing Numba allocates many long-lived objects, which slow down garbage collection at startup and at exit.
    gc.set_threshold(100_000)
    try:
        app()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run_program()
