// Runs IR through ATen: for the "aten" target, and for segments whose kernel could not be built.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>

#include "scheduler/elements/region.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// The value of a number that does not come from the caller.
c10::IValue evaluateScalar(const Scalar& scalar, const SizeBindings& sizes);

// The region's outputs, in any layout. `value_of` gives its inputs and its numbers.
std::vector<at::Tensor> evaluateRegion(const Region& region, const std::function<c10::IValue(Val*)>& value_of,
                                       const SizeBindings& sizes, at::Device device);

// A whole fusion as it was built, with no pass and no layouts. It may neither update an input nor call ATen.
std::vector<c10::IValue> evaluateFusion(const Fusion& fusion, const std::vector<c10::IValue>& inputs,
                                        const SizeBindings& sizes, at::Device device);

}  // namespace nvf
