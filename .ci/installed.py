"""Run by a bare installation: the main job, the command, and what a missing extra says."""

import json
import subprocess
import sys
from pathlib import Path

import cachedllm
from cachedllm import ConfigError, cached_llm_call, configure


@cached_llm_call
def ask(prompt):
    return f"An answer to {prompt}"


if "again" in sys.argv:
    assert (ask("this"), ask.cache_info().hits) == ("An answer to this", 1)
    sys.exit()

assert Path(cachedllm.__file__).with_name("py.typed").is_relative_to(sys.prefix)
assert Path(cachedllm.__file__).with_name("py.typed").exists()
ask.map(["this", "that"], progress=False)
subprocess.run([sys.executable, __file__, "again"], check=True)
stats = subprocess.check_output([Path(sys.executable).with_name("cachedllm"), "stats", "--json"])
assert json.loads(stats)["entries"] == 2
for setting, extra in [({"store": "redis://localhost"}, "redis"), ({"secret": "s"}, "crypto")]:
    try:
        configure(**setting)
    except ConfigError as error:
        assert f"cachedllm[{extra}]" in str(error)
    else:
        sys.exit(f"The {extra} extra is missing, and nothing said so.")
print("The installation works.")
