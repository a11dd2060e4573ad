"""A pytest plugin that leaves out the tests which cannot run under Wine, and says why."""

from fnmatch import fnmatchcase

# By reason: patterns for the tests' ids, less the leading "tests/".
GAPS = {
    "Windows has no fork, POSIX signals or POSIX permissions": ["stores/test_disk_posix.py"],
    "Windows has no Redis or Valkey server": [
        "stores/test_redis.py",
        "stores/*[[-]redis[]-]",
        "stores/*[[-]valkey[]-]",
        "stores/*[[-]cluster[]-]",
    ],
    "Windows does not let an open file be deleted, or a mapped one be cut short": [
        "stores/test_disk_faults.py::test_damage_under_a_running_process*[[]deleted-",
        "stores/test_disk_faults.py::test_damage_under_a_running_process*-cache.db[*]",
        "stores/test_disk_faults.py::test_deleting_the_directory",
    ],
    "importing their frameworks takes minutes under Wine": [
        "requests/test_agents.py",
        "requests/test_neighbours.py",
    ],
    "torch and the local model are not installed here": ["test_quickstart.py::test_a_real_model"],
}


def pytest_collection_modifyitems(config, items):
    patterns = [f"tests/{pattern}*" for patterns in GAPS.values() for pattern in patterns]
    gaps = [item for item in items if any(fnmatchcase(item.nodeid, each) for each in patterns)]
    config.hook.pytest_deselected(items=gaps)
    items[:] = [item for item in items if item not in gaps]


def pytest_terminal_summary(terminalreporter):
    for reason, patterns in GAPS.items():
        terminalreporter.line(f"Left out, because {reason}: {', '.join(patterns)}")
