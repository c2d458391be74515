#pragma once

#include <cstddef>

namespace nightjar {

/// A row of a table that maps the names in users' files to values.
template <class Value>
struct Named {
  const char* name;
  Value value;
};

/// Returns "" if no row has `value`.
template <class Value, std::size_t RowCount>
constexpr const char* find_name(const Named<Value> (&table)[RowCount], Value value) {
  for (const Named<Value>& row : table)
    if (row.value == value) return row.name;
  return "";
}

}  // namespace nightjar
