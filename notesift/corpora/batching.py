"""Splitting a stream of notes into batches."""

from collections.abc import Callable, Iterable, Iterator

MAX_BATCH_CHARACTERS = 500_000
MAX_BATCH_NOTES = 2_000


def iter_batches[T](items: Iterable[T], get_text: Callable[[T], str] = str) -> Iterator[list[T]]:
    """Group `items`, in order, into lists that end at the item that reaches either limit.

    The boundaries depend only on the text lengths, so a resumed run gets the same batches.
    """
    batch: list[T] = []
    character_count = 0
    for item in items:
        batch.append(item)
        character_count += len(get_text(item))
        if character_count >= MAX_BATCH_CHARACTERS or len(batch) == MAX_BATCH_NOTES:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch
