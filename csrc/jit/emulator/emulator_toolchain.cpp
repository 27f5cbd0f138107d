#include <iterator>
#include <sstream>
#include <vector>

#include "errors.h"
#include "jit/device_library.h"
#include "jit/emulator/emulated_kernel.h"
#include "jit/emulator/fiber.h"
#include "jit/emulator/subprocess.h"
#include "jit/environment.h"
#include "jit/temporary_folder.h"
#include "jit/toolchain.h"

namespace nvf {
namespace {

using Command = std::vector<std::string>;

Command operator+(Command command, const Command& more) {
  command.insert(command.end(), more.begin(), more.end());
  return command;
}

// CXX may be several words, as in "ccache g++".
Command hostCompiler() {
  std::istringstream words(environmentPath("CXX").value_or(""));
  const Command command(std::istream_iterator<std::string>(words), {});
  return command.empty() ? Command{"c++"} : command;
}

Command compilerFlags() {
  // Arithmetic as on the GPU. Optimising would cost more time than most kernels run for.
  const Command language = {"-std=c++20", "-O0", "-ffp-contract=off", "-fno-strict-aliasing"};
  const Command checks = {"-fsanitize=signed-integer-overflow"};  // entry.cuh has the handlers.
  const Command stack = {concat("-Wframe-larger-than=", emulator::Fiber::kLargestFrame),
                         concat("-Werror=frame-larger-than=", emulator::Fiber::kLargestFrame)};
  const Command linking = {"-shared", "-fPIC", "-fvisibility=hidden", "-nostdlib", "-pipe"};
  return language + checks + stack + linking;
}

class EmulatorToolchain final : public Toolchain {
 public:
  explicit EmulatorToolchain(const DeviceProperties& properties) : properties_(properties) {}

  std::string identity() const override {
    const emulator::ProcessResult version = emulator::runProcess(compiler_ + Command{"-v"});
    NVF_CHECK(version.succeeded, "the emulator needs a C++20 compiler, and cannot run '",
              join(compiler_, " "), "': ", version.output, ". Install g++ or clang++, or name one in CXX.");
    return concat(join(compiler_ + compilerFlags(), " "), " ", kEmulatorLibrary.digest, " ", version.output);
  }

  std::string compile(const KernelSource& source) const override {
    const TemporaryFolder folder;
    const std::string text =
        concat(kEmulatorLibrary.followedBy(source), "NVF_EXPORT_KERNEL(", source.name, ")\n");
    const Command files = {folder.write("kernel.cpp", text), "-o", folder.path() / "kernel.so", "-lm"};
    const emulator::ProcessResult result = emulator::runProcess(compiler_ + compilerFlags() + files);
    NVF_ASSERT(result.succeeded, "cannot compile ", source.name, " for the emulator:\n", result.output);
    return folder.read("kernel.so");
  }

  std::shared_ptr<const LoadedKernel> load(const std::string& name,
                                           const std::string& binary) const override {
    return std::make_shared<emulator::EmulatedKernel>(name, binary, properties_);
  }

 private:
  DeviceProperties properties_;
  Command compiler_ = hostCompiler();
};

}  // namespace

std::unique_ptr<Toolchain> makeEmulatorToolchain(const DeviceProperties& properties) {
  return std::make_unique<EmulatorToolchain>(properties);
}

}  // namespace nvf
