// The tensors of a step that is being generated, and random ways to choose among them.
#pragma once

#include <gradatim/tensor.h>

#include "oracle/dice.h"

namespace gradatim::oracle {

class Pool : public Dice {
 public:
  explicit Pool(std::uint64_t seed);

  // While it lives, the tensors that are added belong to the body of a scan. New inputs are data
  // that the body makes, and so are no inputs of the step.
  class Inside {
   public:
    explicit Inside(Pool& pool)
        : pool_(pool), inputs_(pool.inputs_.size()), tensors_(pool.tensors_.size()) {}
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() {
      pool_.inputs_.resize(inputs_);
      pool_.tensors_.resize(tensors_);
    }

   private:
    Pool& pool_;
    std::size_t inputs_;
    std::size_t tensors_;
  };

  // No tensor should have more elements than this. In a few steps it is enough to use threads.
  std::int64_t limit() const { return limit_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  void add(const Tensor& x) { tensors_.push_back(x); }

  // At most `most`. Mostly small or next to a vector width, and seldom 0.
  std::int64_t extent(std::int64_t most);
  // An extent by which a tensor with `others` elements can grow.
  std::int64_t extent_beside(std::int64_t others);
  Shape shape();
  DType dtype();
  int axis(const Tensor& x) { return below(x.rank()); }
  std::vector<int> permutation(int rank);

  Tensor input(DType dtype, const Shape& shape);
  // Integers below `extent`: an input, or computed from other tensors.
  Tensor indices(const Shape& shape, std::int64_t extent);
  // A recent tensor more often than an old one, with axes of extent 1 added up to `least_rank`.
  Tensor any(int least_rank = 0);
  // An old tensor if one fits, or else a new input, perhaps behind a view.
  Tensor with_shape(DType dtype, const Shape& shape);
  // Likewise, but it only broadcasts to the shape of `x`, and may have another dtype.
  Tensor partner(const Tensor& x);

 private:
  std::int64_t limit_;
  // If not 0, most axes have this extent, so that mixing two up raises no shape error.
  std::int64_t usual_extent_;
  DType usual_dtype_;
  bool special_values_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> tensors_;
};

// `x` itself if it is of that kind, and otherwise converted.
Tensor as_floating(const Tensor& x);
Tensor as_number(const Tensor& x);

}  // namespace gradatim::oracle
