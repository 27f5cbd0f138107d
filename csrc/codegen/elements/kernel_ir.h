// The statements of a kernel, and their CUDA text.
#pragma once

#include <string>
#include <vector>

namespace nvf {

struct Statement {
  enum class Kind {
    Line,
    Group,  // A scope of the emitter's that needs no braces.
    If,
    Loop,
    Function,
  };
  static constexpr int kUnrollFully = 0;

  Kind kind = Kind::Group;
  std::string
      text;  // The line, the condition, what stands in the loop's parentheses, or the function's head.
  int unroll = kUnrollFully;
  std::vector<Statement> body;
};

void printCuda(const Statement& statement, int indent, std::string& out);

}  // namespace nvf
