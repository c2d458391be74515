"""Properties of the source tree that the compiler does not check."""

import re
from collections import defaultdict

from conftest import ROOT


def test_no_type_is_defined_in_two_headers():
    """The linker merges the template instantiations of two types with one name, which corrupts memory."""
    headers_by_type = defaultdict(set)
    pattern = r"^namespace ([\w:]+) \{|^(?:struct|class|enum class) (\w+)(?: final)?(?: : [^{]+)? \{"
    for path in (ROOT / "src").rglob("*.hpp"):
        namespace = ""
        for namespace_name, type_name in re.findall(pattern, path.read_text(), re.MULTILINE):
            namespace = namespace_name or namespace
            if type_name:
                headers_by_type[f"{namespace}::{type_name}"].add(path)
    assert "nightjar::Annotation" in headers_by_type
    assert {name: paths for name, paths in headers_by_type.items() if len(paths) > 1} == {}
