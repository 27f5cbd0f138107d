// What each kind of kernel implements for code generation, and what they all may use.
#pragma once

#include "codegen/elements/indexer.h"
#include "scheduler/plan.h"

namespace nvf {

// Each kind's folder specialises this. Outputs must enter the signature first, so that a buffer that is also
// read is declared writable.
template <typename Kind>
LoweredKernels lowerKind(const Kind& plan, const std::string& name, KernelContext& context);

// Adds the text and the arguments. The body has `Index`, `thread` and `block` in scope. The compiler leaves
// registers for `blocks_per_multiprocessor`, unless that is 0.
Kernel assemble(Kernel kernel, KernelContext& context, int64_t blocks_per_multiprocessor,
                const Statement& body);

void declareOutputs(const Plan& plan, KernelContext& context);

// Code that counts its own blocks from 0.
struct BlockRange {
  Sym blocks;
  Statement body;
};
// Each takes the next range of the kernel's blocks.
BlockRange inTurn(std::vector<BlockRange> ranges, KernelContext& context);

// A pointer into shared memory.
std::string sharedAt(const std::string& type, int64_t offset);

}  // namespace nvf
