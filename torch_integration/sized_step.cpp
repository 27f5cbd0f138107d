#include "torch_integration/sized_step.h"

#include <bit>

namespace nvf {
namespace {

using ArgumentKind = KernelArgument::Kind;

BoxedTensor boxedTensor(const KernelArgument& map, const SizeBindings& sizes) {
  const auto bytes = static_cast<uint32_t>(sizeOf(map.value->dtype()));
  BoxedTensor tensor{.element_bytes = bytes, .box_rows = static_cast<uint32_t>(map.boxes.rows)};
  std::ranges::transform(map.boxes.sizes, tensor.sizes.begin(),
                         [&](const Sym& size) { return size.evaluate(sizes); });
  std::ranges::transform(map.boxes.strides, tensor.strides.begin(),
                         [&](const Sym& stride) { return stride.evaluate(sizes) * bytes; });
  return tensor;
}

SizedStep::Launch prepare(const Kernel& kernel, const SizeBindings& sizes, bool backwards) {
  static_assert(std::endian::native == std::endian::little, "a 32-bit argument is the start of its word");
  SizedStep::Launch launch{launchShape(kernel, sizes)};
  launch.arguments.reserve(kernel.arguments.size());
  for (const KernelArgument& argument : kernel.arguments) {
    const int64_t size = argument.kind == ArgumentKind::FirstBlock && backwards
                             ? launch.shape.blocks - 1
                             : argument.size.evaluate(sizes);
    launch.arguments.push_back(
        argument.kind == ArgumentKind::Divisor ? std::bit_cast<uint64_t>(magicDivisor(size)) : size);
    if (argument.kind == ArgumentKind::TensorMap) {
      launch.boxed.push_back(boxedTensor(argument, sizes));
    }
  }
  return launch;
}

}  // namespace

LaunchShape launchShape(const Kernel& kernel, const SizeBindings& sizes) {
  return {kernel.blocks.evaluate(sizes), kernel.threads, kernel.shared_bytes, kernel.blocks_per_cluster,
          kernel.starts_early};
}

SizedStep::SizedStep(const Step& step, const SizeBindings& sizes)
    : step(&step),
      workspace_bytes(step.lowered.workspace_bytes.evaluate(sizes)),
      offset(step.view.offset.evaluate(sizes)) {
  for (const TensorView* output : step.segment.region.outputs) {
    outputs.emplace_back(*output, sizes);
  }
  for (const Kernel& kernel : step.lowered.kernels) {
    launches.push_back(prepare(kernel, sizes, step.backwards));
  }
}

}  // namespace nvf
