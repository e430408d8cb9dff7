// One piece of training code, run as one process and on several ranks, which must agree.
#pragma once

#include <gradatim/gradatim.h>

#include "oracle/trial.h"
#include "support/tensors.h"
#include "support/thread_ranks.h"

namespace gradatim {

struct Job {
  CompileOptions options{.threads = 1, .device = oracle::test_device()};

  int rank() const { return options.ranks ? options.ranks->rank() : 0; }
  int size() const { return options.ranks ? options.ranks->size() : 1; }

  // The whole batch, of which this rank has only its own rows.
  Tensor rows(const Tensor& whole) const {
    return options.ranks ? options.ranks->concat(chunk(whole, size(), 0)[rank()]) : whole;
  }
  // Inside a step: the whole batch, which every rank was given.
  Tensor marked(const Tensor& whole) const {
    return mark_sharding(whole, {{"data", size()}}, {"data"});
  }
};

struct Split {
  int ranks;
  Sharding sharding;
};

inline void on_job(const Split& split, const std::function<void(const Job&)>& work) {
  on_ranks(split.ranks, [&](const Ranks& ranks) {
    SCOPED_TRACE(std::string(split.sharding == Sharding::data ? "data" : "zero3") + ", rank " +
                 std::to_string(ranks.rank()) + " of " + std::to_string(split.ranks));
    distributed::Communicator& communicator = *detail::Access::communicator(ranks);
    communicator.local_rank = ranks.rank();
    communicator.local_ranks = split.ranks;
    work({{.threads = 1,
           .sharding = split.sharding,
           .ranks = ranks,
           .device = oracle::test_device()}});
  });
}

// Named lists of numbers. Each is compared relative to its largest.
using Outcome = std::map<std::string, Values>;

inline void add_weights(nn::ModuleBase& model, Outcome& outcome) {
  for (const auto& [name, parameter] : model.named_parameters()) outcome[name] = values(*parameter);
}

inline void expect_close(const Outcome& actual, const Outcome& expected, double tolerance = 1e-5) {
  ASSERT_FALSE(expected.empty());
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, right] : expected) {
    const Values& got = actual.at(name);
    ASSERT_EQ(got.size(), right.size()) << name;
    double largest = 0;
    for (const double x : right) largest = std::max(largest, std::abs(x));
    for (std::size_t i = 0; i < right.size(); ++i)
      ASSERT_NEAR(got[i], right[i], tolerance * largest) << name << ", element " << i;
  }
}

inline void expect_as_one_process(const std::function<Outcome(const Job&)>& train,
                                  const std::vector<Split>& splits = {{2, Sharding::data},
                                                                      {3, Sharding::zero3}}) {
  const Outcome expected = train({});
  for (const Split& split : splits)
    on_job(split, [&](const Job& job) { expect_close(train(job), expected); });
}

}  // namespace gradatim
