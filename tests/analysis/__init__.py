import pytest

pytest.register_assert_rewrite("tests.analysis.table")
