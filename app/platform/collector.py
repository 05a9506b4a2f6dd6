"""Tunes the garbage collector of a long-lived process."""

import gc

_YOUNG_OBJECTS = 20_000


def settle() -> None:
    """Call once, when the imports are done."""
    gc.freeze()  # or each full collection walks all that was imported
    # At the default of 700, a batch's rows are walked again and again while they are still in use.
    gc.set_threshold(_YOUNG_OBJECTS)
