#include "integration/importers/operators/table.h"

#include <unordered_map>

namespace tandem::imported {

std::string_view obstacle_to(std::string_view op) {
  for (const std::string_view sized_by_data :
       {"Compress", "NonMaxSuppression", "NonZero", "Unique"}) {
    if (op == sized_by_data)
      return "the size of its output depends on the data, and every size must be known before the "
             "model runs";
  }
  return {};
}

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> all;
    for (const auto list :
         {activation_operators, arithmetic_operators,  attention_operators,     choice_operators,
          constant_operators,   convolution_operators, einsum_operators,        grid_operators,
          indexing_operators,   loss_operators,        normalization_operators, picking_operators,
          pooling_operators,    product_operators,     random_operators,        ranking_operators,
          recurrent_operators,  reduction_operators,   resize_operators,        shape_operators}) {
      for (const Operator& op : list()) all.emplace(op.name, op);
    }
    for (const auto list : {activation_operators, arithmetic_operators, choice_operators,
                            product_operators, random_operators}) {
      for (const Operator& op : list()) all.at(op.name).is_shown_apart_by_shapes = true;
    }
    for (const std::string_view name :
         {"Expand", "GlobalAveragePool", "GlobalMaxPool", "Identity", "OneHot", "ReduceL1",
          "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd", "ReduceSumSquare",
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
