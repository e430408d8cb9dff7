#include <algorithm>
#include <utility>

#include "backends/cpu/runtime/convolution_tasks.h"
#include "backends/cpu/runtime/dnnl.h"
#include "base/shape.h"
#include "base/storage.h"
#include "ir/images.h"

namespace gradatim::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using lowering::View;

Desc described(const View& view, Tag tag) {
  using enum dnnl::memory::data_type;
  return {view.type.shape, view.type.dtype == DType::bf16 ? bf16 : f32, tag};
}

// As the program holds it. oneDNN looks even at the stride of an axis with one element.
Desc described(const View& view) {
  if (view.type.rank() == 4 && view.transposed(ir::channels_last()).is_dense())
    return described(view, Tag::nhwc);
  Strides strides = view.strides;
  for (int axis = 0; axis < view.type.rank(); ++axis)
    strides[axis] = view.type.shape[axis] == 1 ? 1 : strides[axis] / view.element_bytes();
  return {view.type.shape, described(view, Tag::any).get_data_type(), strides};
}

// One run of a primitive. A tensor that it wants in another layout goes through the scratch.
class Primitive {
 public:
  explicit Primitive(const dnnl::primitive_desc& plan)
      : plan_(plan), primitive_(plan), scratch_bytes_(size_of(plan.scratchpad_desc())) {}

  Primitive& reads(int id, const View& tensor) { return add(id, tensor, /*is_result=*/false); }
  Primitive& writes(int id, const View& tensor) { return add(id, tensor, /*is_result=*/true); }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }

  void run(const Frame& frame) const {
    dnnl::stream stream(engine());
    std::unordered_map<int, dnnl::memory> memories = {
        {DNNL_ARG_SCRATCHPAD, {plan_.scratchpad_desc(), engine(), frame.scratch}}};
    const auto held = [&](const Argument& a) {
      return dnnl::memory(a.held, engine(), frame.at(a.address));
    };
    for (const Argument& a : arguments_) {
      dnnl::memory own = held(a);
      memories[a.id] = a.reorder ? dnnl::memory(a.wanted, engine(), frame.scratch + a.offset) : own;
      if (a.reorder && !a.is_result) a.reorder.execute(stream, own, memories[a.id]);
    }
    primitive_.execute(stream, memories);
    for (const Argument& a : arguments_) {
      if (!a.reorder || !a.is_result) continue;
      dnnl::memory own = held(a);
      a.reorder.execute(stream, memories[a.id], own);
    }
    stream.wait();
  }

 private:
  struct Argument {
    int id;
    Address address;
    bool is_result;
    Desc held, wanted;
    dnnl::reorder reorder;
    std::int64_t offset = 0;
  };

  static std::int64_t size_of(const Desc& desc) {
    return round_up(static_cast<std::int64_t>(desc.get_size()), kAlignment);
  }

  Primitive& add(int id, const View& tensor, bool is_result) {
    Argument& a = arguments_.emplace_back(Argument{id, tensor.address, is_result, described(tensor),
                                                   plan_.query_md(dnnl::query::exec_arg_md, id)});
    if (a.wanted == a.held) return *this;
    const Desc& from = is_result ? a.wanted : a.held;
    const Desc& to = is_result ? a.held : a.wanted;
    a.reorder = dnnl::reorder(dnnl::reorder::primitive_desc(engine(), from, engine(), to));
    a.offset = std::exchange(scratch_bytes_, scratch_bytes_ + size_of(a.wanted));
    return *this;
  }

  dnnl::primitive_desc plan_;
  dnnl::primitive primitive_;
  std::vector<Argument> arguments_;
  std::int64_t scratch_bytes_;
};

View narrowed(const View& view, int axis, Range range) {
  return view.sliced(axis, range.begin, range.size(), 1);
}

// oneDNN has the groups on an axis of their own.
View filters_of(const ConvolutionCall& call, const ConvolutionPart& part) {
  const bool has_terms = call.result == ConvolutionCall::Result::d_weight;
  const View all = has_terms ? call.weight->row(part.term) : *call.weight;
  if (call.groups == 1)
    return narrowed(narrowed(all, 0, part.output_channels), 1, part.input_channels);
  const std::int64_t in_group = all.type.shape[0] / call.groups;
  View grouped =
      narrowed(all, 0, {part.output_channels.begin, part.output_channels.begin + in_group});
  grouped.type.shape.insert(grouped.type.shape.begin(), part.output_channels.size() / in_group);
  grouped.strides.insert(grouped.strides.begin(), all.strides[0] * in_group);
  return grouped;
}

// A part is a convolution of its own, of smaller images with other paddings above and below.
Primitive primitive_for(const ConvolutionCall& call, const ConvolutionPart& part) {
  using enum ConvolutionCall::Result;
  const WindowAxis& h = call.height;
  const WindowAxis& across = call.width;
  const bool spreads = call.result == d_input;
  const Range x_rows = spreads ? h.inputs_owned_by(part.rows) : h.inputs_read_by(part.rows);
  const Range y_rows = spreads ? h.outputs_reaching(part.rows) : part.rows;
  const auto image = [&](const View& whole, Range channels, Range rows) {
    return narrowed(narrowed(narrowed(whole, 0, part.images), 1, channels), 2, rows);
  };
  const View x = image(call.input, part.input_channels, x_rows);
  const View y = image(call.output, part.output_channels, y_rows);
  const View w = filters_of(call, part);

  const Shape stride = {h.stride, across.stride};
  // oneDNN counts the gaps between a window's elements.
  const Shape gaps = {h.dilation - 1, across.dilation - 1};
  const Shape before = {x_rows.begin - h.start(y_rows.begin), across.padding};
  const Shape after = {std::max<std::int64_t>(h.start(y_rows.end - 1) + h.span() - x_rows.end, 0),
                       across.padding};
  const Desc x_desc = described(x, Tag::nhwc);
  const Desc y_desc = described(y, Tag::nhwc);
  const Desc w_desc = described(w, Tag::any);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const auto forward = [&](const Desc& source, const Desc& weights, const Desc& destination) {
    return dnnl::convolution_forward::primitive_desc(engine(), dnnl::prop_kind::forward_training,
                                                     kDirect, source, weights, destination, stride,
                                                     gaps, before, after, strict_attributes());
  };
  if (call.result == output) {
    return Primitive(forward(x_desc, w_desc, y_desc))
        .reads(DNNL_ARG_SRC, x)
        .reads(DNNL_ARG_WEIGHTS, w)
        .writes(DNNL_ARG_DST, y);
  }
  const auto as_operand = [&](const Desc& desc, Tag tag) {
    return Desc(desc.get_dims(), y_desc.get_data_type(), tag);
  };
  const auto hint = forward(as_operand(x_desc, Tag::nhwc), as_operand(w_desc, Tag::any), y_desc);
  if (spreads) {
    return Primitive(dnnl::convolution_backward_data::primitive_desc(
                         engine(), kDirect, x_desc, w_desc, y_desc, stride, gaps, before, after,
                         hint, strict_attributes()))
        .reads(DNNL_ARG_DIFF_DST, y)
        .reads(DNNL_ARG_WEIGHTS, w)
        .writes(DNNL_ARG_DIFF_SRC, x);
  }
  return Primitive(dnnl::convolution_backward_weights::primitive_desc(
                       engine(), kDirect, x_desc, w_desc, y_desc, stride, gaps, before, after, hint,
                       strict_attributes()))
      .reads(DNNL_ARG_DIFF_DST, y)
      .reads(DNNL_ARG_SRC, x)
      .writes(DNNL_ARG_DIFF_WEIGHTS, w);
}

class DnnlConvolutionTask final : public Task {
 public:
  DnnlConvolutionTask(const ConvolutionCall& call, const ConvolutionParts& parts) {
    const OneThread one_thread;
    for (const ConvolutionPart& part : parts) {
      scratch_bytes_ =
          std::max(scratch_bytes_, parts_.emplace_back(primitive_for(call, part)).scratch_bytes());
    }
  }

  int parts() const override { return static_cast<int>(parts_.size()); }
  std::int64_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Frame& frame, int part) const override { parts_[part].run(frame); }

 private:
  std::vector<Primitive> parts_;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_convolution_task(const ConvolutionCall& call,
                                            const ConvolutionParts& parts) {
  return std::make_unique<DnnlConvolutionTask>(call, parts);
}

}  // namespace gradatim::cpu
