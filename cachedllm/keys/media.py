"""The content of arrays, tables, images and templates. None of their libraries is imported."""

import os
import sys
from collections.abc import Callable
from typing import Any

from cachedllm.keys.files import content_digest
from cachedllm.keys.fingerprint import fingerprint
from cachedllm.origins import package


class OpaqueError(Exception):
    """This value's content cannot be known."""


def array(values: Any) -> Any:
    if values.dtype.hasobject:
        return [list(values.shape), values.tolist()]
    return [str(values.dtype), list(values.shape), values.tobytes()]


def _column(column: Any) -> list[Any]:
    dtype = column.dtype
    plain = package(type(dtype).__module__) == "numpy" and not dtype.hasobject
    values = column.to_numpy() if plain else column.tolist()
    return [str(dtype), values, getattr(dtype, "categories", None)]


def _image(image: Any) -> list[Any]:
    if getattr(image, "n_frames", 1) > 1:
        raise OpaqueError
    pixels = image.tobytes()
    extras = [image.info.get(name) for name in ("transparency", "exif")]
    return [image.mode, image.size, pixels, image.getpalette(), *extras]


def _tensor(tensor: Any) -> list[Any]:
    flat = tensor.detach().cpu().contiguous().flatten().view(sys.modules["torch"].uint8)
    return [str(tensor.dtype), list(tensor.shape), flat.numpy()]


def _template(template: Any) -> list[Any]:
    """Jinja keeps no source, but what it compiled from it holds every word."""
    renders = template.root_render_func, *template.blocks.values()
    own = getattr(template.globals, "maps", [None])[0]  # ahead of the environment's
    return [[fingerprint(render.__code__) for render in renders], own, template.environment]


def _templates(environment: Any) -> list[Any]:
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


def _template_files(folder: str) -> list[Any]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        found += [os.path.join(parent, n) for n in names if not n.endswith((".py", ".log"))]
    return [[os.path.relpath(file, folder), content_digest(file)] for file in sorted(found)]


CONTENTS: dict[str, Callable[[Any], Any]] = {
    "pandas.Index": lambda index: [list(index.names), _column(index)],
    "pandas.Series": lambda series: [series.name, series.index, _column(series)],
    "pandas.DataFrame": lambda frame: [
        frame.columns,
        frame.index,
        [_column(column) for _, column in frame.items()],
    ],
    "pandas.ExtensionArray": _column,
    "PIL.Image": _image,
    "torch.Tensor": _tensor,
    "jinja2.Template": _template,
    "jinja2.Environment": _templates,
}
