#pragma once

#include <cstdint>
#include <string_view>

#include "base/named.hpp"

namespace nightjar {

struct Graph;

/// How a detector is trained: its loss, optimizer and schedule. It does not affect inference or the weights format.
enum class Recipe : std::uint8_t { darknet, nightjar };

constexpr Named<Recipe> recipes[] = {{.name = "darknet", .value = Recipe::darknet},
                                     {.name = "nightjar", .value = Recipe::nightjar}};

constexpr std::string_view get_recipe_name(Recipe recipe) { return recipes[static_cast<int>(recipe)].name; }

/// Whether Recipe::nightjar can train `graph`.
bool supports_nightjar_recipe(const Graph& graph);

/// Overrides the cfg's hyperparameters with those of `recipe`. Throws if the recipe cannot train `graph`.
void apply_recipe(Graph& graph, Recipe recipe);

}  // namespace nightjar
