// A folder of images for each class, as ImageNet has.
#include <algorithm>
#include <map>

#include "integration/data/folder_split.h"
#include "integration/data/formats.h"
#include "runtime/error.h"

namespace tandem {
namespace {

bool is_train_name(const std::string& folder) {
  const std::string name = lower_case(folder);
  return name == "train" || name == "training";
}

bool is_validation_name(const std::string& folder) {
  const std::string name = lower_case(folder);
  return name == "val" || name == "valid" || name == "validation";
}

bool is_test_name(const std::string& folder) {
  const std::string name = lower_case(folder);
  return name == "test" || name == "testing";
}

bool has_loose_images(const Listing& folder) {
  return std::ranges::any_of(
      folder.files, [&](const std::string& file) { return is_image_file(folder.path / file); });
}

using ClassNumbers = std::map<std::string, int64_t>;

ClassNumbers numbers_of(const std::vector<std::string>& names) {
  ClassNumbers numbers;
  for (int64_t number = 0; number < std::ssize(names); ++number)
    numbers.emplace(names[number], number);
  return numbers;
}

std::shared_ptr<FolderSplit> read_split(const Listing& folder, const ClassNumbers& numbers,
                                        const Listing& train, const DataRequest& request) {
  if (folder.folders.empty()) {
    fail("{} has no class folders. Put its images in one folder for each class",
         folder.path.string());
  }
  auto split = std::make_shared<FolderSplit>(folder.path, request);
  for (const std::string& name : folder.folders) {
    std::vector<std::string> images = images_under(folder.path, name);
    const std::string path = folder.path / name;
    const auto number = numbers.find(name);
    if (number != numbers.end()) {
      if (images.empty()) fail("the class folder {} holds no images. Add some or remove it", path);
      split->add(std::move(images), number->second);
    } else if (!images.empty()) {
      fail("{} is not a class of {}. Give it the name of a folder there, or remove it", path,
           train.path.string());
    }
  }
  if (split->size() == 0) fail("{} holds no images. Add some or remove it", folder.path.string());
  return split;
}

std::optional<Listing> find_split(const Listing& root, bool (*is_name)(const std::string&)) {
  std::optional<Listing> found;
  for (const std::string& name : root.folders) {
    if (!is_name(name)) continue;
    if (found) {
      fail("{} holds both {} and {}. Keep one of them", root.path.string(),
           found->path.filename().string(), name);
    }
    found.emplace(root.path / name);
  }
  return found;
}

// With no validation folder beside it, "train" may be a class, as "bus" and "car" are.
bool is_lone_train_a_split(const Listing& root, const Listing& train) {
  if (train.folders.empty()) {
    return std::ranges::all_of(root.folders, [](const std::string& name) {
      return is_train_name(name) || is_test_name(name);
    });
  }
  for (const std::string& name : root.folders) {
    if (!is_train_name(name) && !is_test_name(name) && !images_under(root.path, name).empty()) {
      fail("{} may be the training set, or a class as {} is. Give it as the data, or rename it",
           train.path.string(), name);
    }
  }
  return true;
}

Dataset read_training(const Listing& train, const DataRequest& request) {
  const ClassNumbers known = numbers_of(request.class_names);
  const bool are_known = std::ranges::all_of(
      train.folders, [&](const std::string& name) { return known.contains(name); });
  const std::vector<std::string>& names = are_known ? request.class_names : train.folders;
  return {.format = "image folders",
          .classes = std::ssize(names),
          .class_names = names,
          .normalizer = FolderSplit::normalizer_for(request),
          .train = read_split(train, numbers_of(names), train, request)};
}

Dataset read_splits(const Listing& root, const Listing& train,
                    const std::optional<Listing>& validation, const DataRequest& request) {
  Dataset data = read_training(train, request);
  const std::optional<Listing> scored = validation ? validation : find_split(root, is_test_name);
  if (!scored) return data;
  const ClassNumbers numbers = numbers_of(data.class_names);
  const auto is_class = [&](const std::string& name) { return numbers.contains(name); };
  // A competition's test images come without their labels.
  if (!validation && std::ranges::none_of(scored->folders, is_class)) {
    data.test_problem = fmt::format("{} has no folder that is named as a class of {}",
                                    scored->path.string(), train.path.string());
    if (request.trains) return data;
    fail("{}, so it cannot be scored. Sort its images into class folders, or give {} as the data",
         data.test_problem, train.path.string());
  }
  data.validation = read_split(*scored, numbers, train, request);
  data.validates_on_test = !validation;
  return data;
}

}  // namespace

bool wraps_one_folder(const Listing& folder) {
  if (folder.folders.size() != 1) return false;
  const std::string& name = folder.folders.front();
  return !is_train_name(name) && !is_validation_name(name) &&
         !has_loose_images(Listing(folder.path / name));
}

Dataset open_image_folders(const Listing& folder, const DataRequest& request) {
  const std::optional<Listing> train = find_split(folder, is_train_name);
  const std::optional<Listing> validation = find_split(folder, is_validation_name);
  if (train && (validation || is_lone_train_a_split(folder, *train))) {
    return read_splits(folder, *train, validation, request);
  }
  // "valid" may be a class too, and then it holds images rather than folders.
  if (validation && !validation->folders.empty()) {
    if (!request.trains) return read_training(*validation, request);
    fail("{} has no train folder beside it. Add one, or give that folder itself as the data",
         validation->path.string());
  }
  return read_training(folder, request);
}

}  // namespace tandem
