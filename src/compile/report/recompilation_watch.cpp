#include "compile/report/recompilation_watch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <iostream>

#include "ir/difference.h"
#include "tensor/outline.h"

namespace gradatim::detail {
namespace {

// Up to this many sizes of one axis, or programs for one set of shapes, are assumed to be intended.
constexpr std::size_t kMaxVariants = 8;
// Sizes that are all multiples of this have been bucketed, and then there may be more.
constexpr std::int64_t kBucket = 8;
constexpr std::size_t kMaxInAll = 32;
constexpr std::size_t kShownSizes = 6;

bool are_bucketed(const std::vector<std::int64_t>& sizes) {
  return std::ranges::all_of(sizes, [](std::int64_t size) { return size % kBucket == 0; });
}

bool is_among(const std::vector<std::weak_ptr<const Executable>>& programs,
              const ExecutablePtr& program) {
  return std::ranges::any_of(programs, [&](const auto& one) { return one.lock() == program; });
}

std::string describe_axis(std::string_view path, std::size_t axis,
                          std::span<const std::int64_t> sizes) {
  const auto share = static_cast<std::uint64_t>(std::ranges::max(sizes)) / kMaxVariants;
  return fmt::format(
      "once for each size of axis {} of argument {} ({}, ...). Bucket it: pad that axis to a "
      "multiple of {}, and keep the padding out of the loss with a mask or an ignored label",
      axis, path, fmt::join(sizes.first(std::min(sizes.size(), kShownSizes)), ", "),
      std::max<std::uint64_t>(std::bit_ceil(share), kBucket));
}

}  // namespace

RecompilationWatch::Shapes RecompilationWatch::look_at(Invocation& invocation) const {
  if (!is_looking_) return {};
  const Outline outline([&](TreeWalker& walker) { invocation.walk_arguments(walker); }, "");
  Shapes shapes;
  for (const Outline::Field& field : outline.tensors())
    shapes.emplace_back(field.path, field.place->shape());
  return shapes;
}

void RecompilationWatch::add(const Shapes& shapes, const ExecutablePtr& program) {
  const std::scoped_lock lock(mutex_);
  if (has_warned_ || is_among(programs_, program) || is_among(prepared_, program)) return;
  programs_.push_back(program);
  shapes_.push_back(shapes);
  for (const auto& [path, shape] : shapes) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      std::vector<std::int64_t>& sizes = sizes_[{path, axis}];
      if (std::ranges::count(sizes, shape[axis]) == 0) sizes.push_back(shape[axis]);
    }
  }
  const std::string excess = describe_excess(*program);
  has_warned_ = !excess.empty();
  is_looking_ = programs_.size() > 1 && !has_warned_;
  if (has_warned_)
    std::cerr << fmt::format("gradatim: warning: a step keeps recompiling, {}\n", excess);
}

void RecompilationWatch::expect(const ExecutablePtr& program) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(prepared_, [](const auto& one) { return one.expired(); });
  if (!is_among(prepared_, program)) prepared_.push_back(program);
}

std::string RecompilationWatch::describe_excess(const Executable& latest) const {
  const bool are_too_many = programs_.size() > kMaxInAll;
  const auto blame = [&](const auto& axis) {
    return are_too_many || !are_bucketed(axis.second) ? axis.second.size() : 0;
  };
  const auto worst = std::ranges::max_element(sizes_, {}, blame);
  const auto alike = static_cast<std::size_t>(std::ranges::count(shapes_, shapes_.back()));
  if (worst != sizes_.end() && blame(*worst) > (are_too_many ? alike : kMaxVariants))
    return describe_axis(worst->first.first, worst->first.second, worst->second);
  if (!are_too_many && alike <= kMaxVariants) return {};

  const ExecutablePtr before = programs_[programs_.size() - 2].lock();
  return fmt::format(
      "for arguments of the same shapes{}. Pass a number that changes as scalar(number), and pad "
      "a shape that changes to one of a few sizes",
      before ? ": " + ir::first_difference(before->recorded(), latest.recorded()) : "");
}

}  // namespace gradatim::detail
