#pragma once

#include <span>
#include <vector>

namespace nightjar {

/// An entry of a sparse weight matrix: the score for assigning `column` to the row that lists this edge.
struct AssignmentEdge {
  int column = 0;
  double weight = 0;
};

constexpr int unassigned = -1;

/// Returns the column of each row, or `unassigned`. Each column is used at most once, and the total weight is maximal.
std::vector<int> solve_max_weight_assignment(std::span<const std::vector<AssignmentEdge>> row_edges, int column_count);

}  // namespace nightjar
