#include "torch_integration/recordable.h"

#include <ATen/Context.h>

#include <algorithm>
#include <regex>

#include "torch_integration/dispatcher_call.h"

namespace nvf {
namespace {

// Ops that only launch kernels, on their operands and on memory from torch's allocator. One that also waits
// for the device fails its capture, which is harmless. Left out on purpose: the solvers, which do not survive
// a failed capture; FFTs, whose plans may be freed under a graph; and whatever draws random numbers.
bool onlyLaunchesKernels(const std::string& name) {
  static const std::regex kNames(
      "("
      "mm|addmm|bmm|baddbmm|addbmm|mv|addmv|addr|dot|vdot|_addmm_activation|_int_mm|_scaled_mm|_grouped_mm|"
      "_scaled_grouped_mm|_weight_int[48]pack_mm|convolution|"
      "_scaled_dot_product_(flash|efficient|cudnn)_attention|_(flash|efficient)_attention(_forward)?|"
      "_native_multi_head_attention|_transformer_encoder_layer_fwd|_thnn_fused_(lstm|gru)_cell(_backward_"
      "impl)?|"
      "native_(layer|group|batch)_norm|_weight_norm_interface|_(log_)?softmax(_backward_data)?|"
      "nll_loss(2d)?(_forward)?|binary_cross_entropy|native_dropout_backward|"
      "(max|avg|_?adaptive_max|_?adaptive_avg)_pool[23]d(_with_indices)?|_?upsample_.*|grid_sampler_[23]d|"
      "(reflection|replication)_pad[123]d|constant_pad_nd|im2col|col2im|unfold|pixel_(un)?shuffle|"
      "sort|topk|kthvalue|searchsorted|bucketize|cum(sum|prod|max|min)|logcumsumexp|"
      "sum|prod|mean|var|var_mean|a?max|a?min|arg(max|min)|any|all|linalg_vector_norm|_foreach_.*|"
      "embedding(_dense)?|_embedding_bag(_forward_only)?|gather|scatter(_add|_reduce)?|"
      "(_unsafe_)?index(_select|_put|_add|_copy|_fill|_reduce)?|(slice|select|diagonal|as_strided)_scatter|"
      "_to_copy|copy|lift_fresh_copy|cat|flip|roll|repeat|tri[lu]|complex|polar|fill|"
      "(new_)?(empty|empty_strided|zeros|ones|full)(_like)?|arange|linspace|scalar_tensor|"
      "prims::convert_element_type"
      ")(_backward)?");
  return std::regex_match(name, kNames);
}

// Attention keeps its seed on the host in a plain run and on the device in a recorded one. Its backward pass
// looks for the seed where its own run would put it, so with dropout neither pass is recorded.
bool mayDraw(const DispatcherCall& call) {
  if (const DispatcherCall::Argument* rate = call.argument("dropout_p")) {
    const auto* constant = std::get_if<c10::IValue>(rate);
    return constant == nullptr || constant->toDouble() != 0;
  }
  return call.hasTag(at::Tag::nondeterministic_seeded);
}

bool isRecordable(const Step& step) {
  const Expr& expr = *step.segment.region.exprs.front();
  if (step.kind != Step::Kind::Call) {
    return step.kind != Step::Kind::Evaluate || expr.output()->isEmpty() ||
           (expr.is<Scan, Sort, MatrixProduct>() && !step.segment.plan);
  }
  const auto& call = static_cast<const DispatcherCall&>(*expr.as<AtenOp>()->call);
  return call.isBuiltIn() && !mayDraw(call) &&
         (call.returns_views || call.hasTag(at::Tag::pointwise) || onlyLaunchesKernels(call.name));
}

}  // namespace

bool isRecordable(const Runtime& runtime) {
  return std::ranges::all_of(runtime.steps(), [](const Step& step) { return isRecordable(step); });
}

void appendLibraryFlags(std::vector<int64_t>& key) {
  at::Context& flags = at::globalContext();
  const auto append = [&](auto... values) { (key.push_back(static_cast<int64_t>(values)), ...); };
  append(flags.deterministicAlgorithms(), flags.deterministicAlgorithmsWarnOnly(),
         flags.deterministicFillUninitializedMemory());
  append(flags.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL),
         flags.blasPreferredBackend(), flags.allowFP16ReductionCuBLAS(), flags.allowBF16ReductionCuBLAS(),
         flags.allowFP16AccumulationCuBLAS(), flags._SMCarveout_EXPERIMENTAL().value_or(-1));
  append(flags.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV), flags.userEnabledCuDNN(),
         flags.benchmarkCuDNN(), flags.deterministicCuDNN());
  append(flags.userEnabledFlashSDP(), flags.userEnabledMemEfficientSDP(), flags.userEnabledCuDNNSDP(),
         flags.userEnabledMathSDP(), flags.allowFP16BF16ReductionMathSDP(), flags.userEnabledFA3SDP());
  std::ranges::for_each(flags.sDPPriorityOrder(), append);
}

}  // namespace nvf
