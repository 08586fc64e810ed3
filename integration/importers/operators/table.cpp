#include "integration/importers/operators/table.h"

#include <unordered_map>

namespace tandem::imported {

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> all;
    for (const auto list :
         {activation_operators, arithmetic_operators, constant_operators, indexing_operators,
          normalization_operators, product_operators, reduction_operators, resize_operators,
          shape_operators, window_operators}) {
      for (const Operator& op : list()) all.emplace(op.name, op);
    }
    for (const auto list : {activation_operators, arithmetic_operators, product_operators}) {
      for (const Operator& op : list()) all.at(op.name).is_shown_apart_by_shapes = true;
    }
    for (const std::string_view name :
         {"Dropout", "Expand", "GlobalAveragePool", "GlobalMaxPool", "Identity", "ReduceL2",
          "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Squeeze", "Transpose",
          "Unsqueeze"}) {
      all.at(name).is_shown_apart_by_shapes = true;
    }
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace tandem::imported
