"""A search for a class's name finds one definition."""

import re
from collections import Counter
from pathlib import Path

import dlinear


def test_no_class_name_is_defined_twice():
    sources = (path.read_text() for path in Path(dlinear.__file__).parent.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"(?m)^class (\w+)", text))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
