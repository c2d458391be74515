// The Hungarian algorithm in its shortest-augmenting-path form, with Dijkstra's search on a sparse bipartite graph.
// A search visits only the rows that compete for the same columns, so non-overlapping objects take linear time.
// Each row has a dummy column of weight 0, which represents leaving the row unassigned.

#include "track/assignment.hpp"

#include <algorithm>
#include <limits>
#include <queue>
#include <utility>

namespace nightjar {
namespace {

constexpr double infinite_distance = std::numeric_limits<double>::infinity();

class HungarianSolver {
 public:
  HungarianSolver(std::span<const std::vector<AssignmentEdge>> row_edges, int column_count)
      : row_edges_(row_edges),
        real_column_count_(column_count),
        columns_(column_count + row_edges.size()),
        assigned_edges_(row_edges.size()) {}

  std::vector<int> solve() {
    for (int row = 0; row < std::ssize(row_edges_); ++row) augment_from_row(row);
    std::vector<int> assigned_columns(assigned_edges_.size());
    std::ranges::transform(assigned_edges_, assigned_columns.begin(), [&](const AssignmentEdge& edge) {
      return edge.column < real_column_count_ ? edge.column : unassigned;
    });
    return assigned_columns;
  }

 private:
  /// `potential` is the dual variable. Each row's assigned column maximizes weight - potential, so the reduced costs
  /// are non-negative, as Dijkstra's search requires.
  struct Column {
    double potential = 0, distance = infinite_distance, predecessor_weight = 0;
    int assigned_row = unassigned, predecessor_row = unassigned;
    bool is_finalized = false;
  };

  void relax_row_edges(int row, double row_distance) {
    const auto relax_edge = [&](const AssignmentEdge& edge) {
      Column& column = columns_[edge.column];
      const double new_distance = row_distance + column.potential - edge.weight;
      if (column.is_finalized || new_distance >= column.distance) return;
      if (column.distance == infinite_distance) visited_columns_.push_back(edge.column);
      column.distance = new_distance;
      column.predecessor_row = row;
      column.predecessor_weight = edge.weight;
      frontier_.emplace(-new_distance, edge.column);
    };
    std::ranges::for_each(row_edges_[row], relax_edge);
    relax_edge({.column = real_column_count_ + row});
  }

  int find_nearest_unassigned_column() {
    for (;;) {
      const int column_index = frontier_.top().second;
      frontier_.pop();
      Column& column = columns_[column_index];
      if (column.assigned_row == unassigned) return column_index;
      if (!std::exchange(column.is_finalized, true))
        relax_row_edges(column.assigned_row,
                        column.distance + assigned_edges_[column.assigned_row].weight - column.potential);
    }
  }

  void augment_from_row(int row) {
    relax_row_edges(row, 0);
    int column_index = find_nearest_unassigned_column();
    const double path_length = columns_[column_index].distance;
    for (int reassigned_row = unassigned; reassigned_row != row;) {
      Column& column = columns_[column_index];
      reassigned_row = column.assigned_row = column.predecessor_row;
      column_index =
          std::exchange(assigned_edges_[reassigned_row], {.column = column_index, .weight = column.predecessor_weight})
              .column;
    }
    for (const int visited_index : visited_columns_) {
      Column& column = columns_[visited_index];
      if (std::exchange(column.is_finalized, false)) column.potential += path_length - column.distance;
      column.distance = infinite_distance;
    }
    visited_columns_.clear();
    frontier_ = {};
  }

  std::span<const std::vector<AssignmentEdge>> row_edges_;
  int real_column_count_;
  std::vector<Column> columns_;
  std::vector<AssignmentEdge> assigned_edges_;
  std::vector<int> visited_columns_;
  std::priority_queue<std::pair<double, int>> frontier_;  // (-distance, column): the nearest is on top
};

}  // namespace

std::vector<int> solve_max_weight_assignment(std::span<const std::vector<AssignmentEdge>> row_edges, int column_count) {
  return HungarianSolver(row_edges, column_count).solve();
}

}  // namespace nightjar
