"""The content of arrays, tables, images, templates and files. No library is imported for it."""

import io
import os
import sys
from pathlib import Path, PurePath
from typing import IO, Any

from cachedllm._bytecode.fingerprint import fingerprint
from cachedllm._effects.digests import content_digest
from cachedllm._support.origins import is_users_function, package
from cachedllm._values.objects import Content
from cachedllm._values.refusals import OpaqueError, refuse_if_too_large


class PathText(str):
    """A path, which counts from the project's root if it lies there."""


def path_text(path: PurePath) -> PathText:
    return PathText(PurePath.as_posix(path))


def path_and_content(path: Path) -> object:
    return [PurePath(path), content_digest(os.fspath(path))]


def file_content(file: IO[Any]) -> object:
    """All that an open file holds, or None if it is only for writing. Its position stays."""
    if any(is_users_function(getattr(type(file), name, None)) for name in ("read", "readinto")):
        raise OpaqueError
    try:
        if not file.readable():
            return None
        position = file.tell()
        try:
            refuse_if_too_large(file.seek(0, os.SEEK_END))
            file.seek(0)
            return [file.read()]
        finally:
            file.seek(position)
    except (OSError, ValueError):
        raise OpaqueError from None


def file_unless_log(file: IO[Any]) -> object:
    """A global file on disk that is open for writing is a log, and counts for nothing."""
    is_log = file.closed or (file.writable() and not isinstance(file, io.StringIO | io.BytesIO))
    return None if is_log else file_content(file)


FILE_CONTENTS = file_content, file_unless_log


def array(values: Any) -> object:
    if values.dtype.hasobject:
        return [list(values.shape), values.tolist()]
    return [str(values.dtype), list(values.shape), values.tobytes()]


def _column(column: Any) -> object:
    dtype = column.dtype
    plain = package(type(dtype).__module__) == "numpy" and not dtype.hasobject
    values = column.to_numpy() if plain else column.tolist()
    return [str(dtype), values, getattr(dtype, "categories", None)]


def _image(image: Any) -> object:
    if getattr(image, "n_frames", 1) > 1:
        raise OpaqueError
    pixels = image.tobytes()
    extras = [image.info.get(name) for name in ("transparency", "exif")]
    return [image.mode, image.size, pixels, image.getpalette(), *extras]


def _attrs(table: Any) -> list[object]:
    """Absent if there are none, as in format 1."""
    return [table.attrs] if table.attrs else []


def _tensor(tensor: Any) -> object:
    flat = tensor.detach().cpu().contiguous().flatten().view(sys.modules["torch"].uint8)
    return [str(tensor.dtype), list(tensor.shape), flat.numpy()]


def _template(template: Any) -> object:
    """Jinja keeps no source, but what it compiled from it holds every word."""
    renders = template.root_render_func, *template.blocks.values()
    own = getattr(template.globals, "maps", [None])[0]  # ahead of the environment's
    return [[fingerprint(render.__code__) for render in renders], own, template.environment]


def _templates(environment: Any) -> object:
    """Jinja reads a template once and keeps it, so a call need not open the file."""
    defaults = sys.modules["jinja2.defaults"]
    loader = environment.loader
    folders = getattr(loader, "searchpath", None)
    files = [_template_files(folder) for folder in folders or ()]
    added = [
        {name: value for name, value in ours.items() if theirs.get(name) is not value}
        for ours, theirs in (
            (environment.globals, defaults.DEFAULT_NAMESPACE),
            (environment.filters, defaults.DEFAULT_FILTERS),
        )
    ]
    names = "trim_blocks", "lstrip_blocks", "keep_trailing_newline", "autoescape"
    settings = [getattr(environment, name) for name in names]
    return [files if folders else getattr(loader, "mapping", loader), added, *settings]


def _template_files(folder: str) -> object:
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        found += [os.path.join(parent, n) for n in names if not n.endswith((".py", ".log"))]
    names = sorted(PurePath(os.path.relpath(file, folder)).as_posix() for file in found)
    return [[name, content_digest(os.path.join(folder, name))] for name in names]


CONTENTS: dict[str, Content] = {
    "pandas.Index": lambda index: [list(index.names), _column(index)],
    "pandas.Series": lambda series: [series.name, series.index, _column(series), *_attrs(series)],
    "pandas.DataFrame": lambda frame: [
        frame.columns,
        frame.index,
        [_column(column) for _, column in frame.items()],
        *_attrs(frame),
    ],
    "pandas.ExtensionArray": _column,
    "PIL.Image": _image,
    "torch.Tensor": _tensor,
    "jinja2.Template": _template,
    "jinja2.Environment": _templates,
}
