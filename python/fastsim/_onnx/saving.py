"""Writing a model back with new weights."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from .inputs import Array
from .source import Source


def save(source: Source, values: dict[int, Array], path: Path) -> None:
    content, side_files = source.model.patched(values, _side_file_names(source, path))
    # The model goes last, so that it never names a side file that is not there yet.
    _write_together({path.parent / name: data for name, data in side_files.items()} | {path: content})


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


def _write_together(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are on the disk, and each is replaced in one step."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            target = path.resolve()
            if not target.parent.is_dir():
                raise FileNotFoundError(f"cannot save {path}: the folder {target.parent} does not exist")
            drafts[target] = target.with_name(f".{secrets.token_hex(8)}.tmp")
            with open(drafts[target], "xb") as draft:
                draft.write(content)
                draft.flush()
                os.fsync(draft.fileno())
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, drafts[target])
        for target, draft_path in drafts.items():
            os.replace(draft_path, target)
    finally:
        for draft_path in drafts.values():
            draft_path.unlink(missing_ok=True)
