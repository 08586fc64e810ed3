#include "integration/training/classes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/error.h"

namespace tandem {
namespace {

// Whether the data's class folders have the numbers that the weights gave them.
bool has_matched_names(const Workload& workload) {
  return workload.dataset && !workload.class_names.empty() &&
         workload.dataset->class_names == workload.class_names;
}

// Empty unless the weights name their classes, and the data has another.
std::string describe_unknown_class(const Workload& workload) {
  constexpr size_t kMostShown = 10;
  const ClassNames& known = workload.class_names;
  if (!workload.dataset || known.empty() || has_matched_names(workload)) return {};
  for (const std::string& name : workload.dataset->class_names) {
    if (std::ranges::find(known, name) != known.end()) continue;
    return fmt::format("the data's class {:?} is not among those of {} ({:?}{})", name,
                       workload.weights ? workload.weights->path().string() : "the model",
                       fmt::join(std::span(known).first(std::min(known.size(), kMostShown)), ", "),
                       known.size() > kMostShown ? ", ..." : "");
  }
  return {};
}

int64_t stored_classes_or(const Workload& workload, int64_t fallback) {
  return workload.weights ? stored_classes(*workload.weights).value_or(fallback) : fallback;
}

}  // namespace

int64_t choose_classes(const TrainOptions& options, const Workload& workload) {
  if (options.classes) return *options.classes;
  if (workload.dataset && options.loss.kind() != LossKind::kCrossEntropy)
    return imported::count_elements(workload.dataset->train->label_shape());
  if (workload.dataset && !workload.dataset->may_have_more_classes && !has_matched_names(workload))
    return workload.dataset->classes;
  return stored_classes_or(workload, workload.architecture->default_classes);
}

std::string why_head_is_fresh(const TrainOptions& options, const Workload& workload) {
  if (std::string unknown = describe_unknown_class(workload); !unknown.empty()) {
    if (options.learns()) return unknown;
    fail("{}: give its folder one of those names or remove it, or train a head for it", unknown);
  }
  const int64_t stored = stored_classes_or(workload, workload.classes);
  if (stored == workload.classes) return {};
  std::string why = fmt::format("{} is for {} classes and this run has {}",
                                workload.weights->path().string(), stored, workload.classes);
  if (!options.gives_answers) return why;
  fail(
      "{}, so the head would be random. Train it first, or give --num-classes {} if the --weights "
      "number their classes as the data does",
      why, stored);
}

void require_classes_of_file(const TrainOptions& options, const Workload& workload) {
  if (workload.classes > 0 && options.classes.value_or(workload.classes) != workload.classes) {
    fail("--num-classes is {}, but {} has {}: export it with a head of that size", *options.classes,
         options.model, workload.classes);
  }
  if (const std::string unknown = describe_unknown_class(workload); !unknown.empty()) {
    fail(
        "{}: give its folder one of those names or remove it. To train on other classes, export "
        "the model with a fresh head and leave out the weights",
        unknown);
  }
  if (!options.gives_answers || !workload.dataset || options.classes || has_matched_names(workload))
    return;
  const int64_t folders = std::ssize(workload.dataset->class_names);
  if (folders == 0 || folders >= workload.classes) return;
  fail(
      "{0} has {1} classes and no names for them, so the numbers of the {2} class folders are not "
      "known. If they are its first {2}, in order, give --num-classes {1}",
      options.model, workload.classes, folders);
}

}  // namespace tandem
