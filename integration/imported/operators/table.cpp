#include "integration/imported/operators/table.h"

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
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace tandem::imported
