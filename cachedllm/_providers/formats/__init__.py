"""One file for each provider. Each file here is found without being listed, by its `PROVIDER`."""

from importlib import import_module
from pkgutil import iter_modules

from cachedllm._providers.provider import Endpoint, Provider, Shape

PROVIDERS: dict[str, Provider] = {}
ENDPOINTS: list[Endpoint] = []
SHAPES: list[Shape] = []
# Gateways and frameworks pass one provider's endings on in another's format, so all share one set.
BAD_ENDINGS: set[str] = set()

for _file in iter_modules(__path__):
    PROVIDERS[_file.name] = _provider = import_module(f"{__name__}.{_file.name}").PROVIDER
    ENDPOINTS += _provider.endpoints
    SHAPES += _provider.shapes
    BAD_ENDINGS.update(_provider.bad_endings)
