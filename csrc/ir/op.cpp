#include "ir/op.h"

#include <array>

namespace nvf {

std::string opName(const Op& op) {
  static constexpr std::array kReductions{"sum",    "prod",   "amax",    "amin",
                                          "argmax", "argmin", "welford", "softmax_sums"};
  using Name = std::string;
  return std::visit(
      Overloaded{
          [](const Pointwise& pointwise) { return Name(pointwise.op->name); },
          [](const Cast&) -> Name { return "cast"; },
          [](const Iota&) -> Name { return "iota"; },
          [](const Random& random) -> Name {
            return random.distribution == Random::Distribution::Uniform ? "rand" : "randn";
          },
          [](const Permute&) -> Name { return "permute"; },
          [](const Reshape&) -> Name { return "reshape"; },
          [](const Expand&) -> Name { return "expand"; },
          [](const Slice&) -> Name { return "slice"; },
          [](const Overlay&) -> Name { return "pad"; },
          [](const Flip&) -> Name { return "flip"; },
          [](const Gather&) -> Name { return "gather"; },
          [](const Scatter&) -> Name { return "scatter"; },
          [](const Reduce& reduce) -> Name { return kReductions.at(static_cast<size_t>(reduce.kind)); },
          [](const Scan& scan) -> Name { return scan.kind == Reduce::Kind::Sum ? "cumsum" : "cumprod"; },
          [](const Nest&) -> Name { return "nest"; },
          [](const Unnest&) -> Name { return "unnest"; },
          [](const Search&) -> Name { return "search"; },
          [](const WindowReduce& reduce) {
            return Name("window_") + kReductions.at(static_cast<size_t>(reduce.kind));
          },
          [](const AtenOp& aten) { return aten.call->name; },
      },
      op);
}

}  // namespace nvf
