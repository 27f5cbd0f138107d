// Collects a kernel's parameters, headers and assertions as its body asks for them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "codegen/kernel.h"

namespace nvf {

class Signature {
 public:
  // Each returns the parameter's name.
  std::string input(TensorView* tensor) { return buffer(tensor, false); }
  std::string output(TensorView* tensor) { return buffer(tensor, true); }
  std::string tensorMap(TensorView* tensor, const Sym& offset, Boxes boxes);
  std::string size(const Sym& value) { return declare({.kind = Kind::Size, .size = value}, "size"); }
  std::string divisor(const Sym& value) { return declare({.kind = Kind::Divisor, .size = value}, "divisor"); }
  std::string integer(const Sym& value) { return declare({.kind = Kind::Integer, .size = value}, "integer"); }
  std::string hostValue(Val* value);
  std::string workspace() { return declare({.kind = Kind::Workspace}, "workspace"); }
  std::string firstBlock() { return declare({.kind = Kind::FirstBlock}, "first"); }
  std::string randomState() { return declare({.kind = Kind::RandomState}, "random"); }
  // The name of the Assertion that makes this complaint.
  std::string assertion(const std::string& complaint);
  // For a file of the device library outside core/ and rows/.
  void include(const std::string& header) { headers_.insert(header); }

  const std::vector<std::string>& complaints() const { return complaints_; }
  const std::set<std::string>& headers() const { return headers_; }
  const std::vector<KernelArgument>& arguments() const { return arguments_; }
  // With `restricted` pointers the compiler takes inputs for constants, and may load them before any wait.
  std::vector<std::string> declarations(const std::string& index_type, bool restricted) const;

 private:
  using Kind = KernelArgument::Kind;

  // A tensor that is written in place shares the parameter of the memory's owner.
  std::string buffer(TensorView* tensor, bool written);
  std::string declare(const KernelArgument& argument, const char* prefix);

  std::vector<KernelArgument> arguments_;
  std::vector<std::string> names_;
  std::set<std::string> headers_;
  std::vector<std::string> complaints_;
};

}  // namespace nvf
