"""Writing a model back with new weights."""

import contextlib
from pathlib import Path

from .._files import replacing
from .inputs import Array
from .source import Source


def save(source: Source, values: dict[int, Array], path: Path) -> None:
    content, side_files = source.model.patched(values, _side_file_names(source, path))
    # No file is replaced until all are written, and the model, opened first, is replaced last.
    with contextlib.ExitStack() as drafts:
        for name, data in ({path.name: content} | side_files).items():
            draft = drafts.enter_context(replacing(path.parent / name))
            draft.write(data)
            draft.flush()


def _side_file_names(source: Source, path: Path) -> dict[str, str]:
    """Side files are named after the new model, and never overwrite those that the original still needs."""
    old_names = sorted(source.model.side_file_names())
    if source.path is not None and path.resolve() == Path(source.path).resolve():
        return {name: name for name in old_names}
    taken = {(Path(source.path).parent / name).resolve() for name in old_names if source.path is not None}
    candidates = [
        f"{path.name}.{number}.data" if number else f"{path.name}.data" for number in range(2 * len(old_names))
    ]
    return dict(
        zip(old_names, (name for name in candidates if (path.parent / name).resolve() not in taken), strict=False)
    )
