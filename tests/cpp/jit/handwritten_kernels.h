// Compiles kernels that tests spell out, and runs them on the emulator.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "errors.h"
#include "jit/kernel_cache.h"
#include "jit/temporary_folder.h"

namespace nvf::handwritten {

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) {
      before_ = before;
    }
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

struct ScratchCache {
  TemporaryFolder folder;
  ScopedVariable variable{"NVFUSER_CACHE_DIR", folder.path()};
};

inline JitTarget emulated(const DeviceProperties& device = {}) {
  return {JitTarget::Kind::Emulator, 0, device};
}

// The text defines a kernel called `probe`.
class Probe {
 public:
  explicit Probe(const std::string& text, const DeviceProperties& device = {}) {
    const ScratchCache scratch;
    const KernelSource source{"probe", text};
    const LoadResult result = KernelCache().load({&source, 1}, emulated(device)).front();
    NVF_ASSERT(result.kernel, result.error);
    kernel_ = result.kernel;
  }

  // A std::vector is passed as a pointer to a buffer, which is writable unless the vector is const.
  template <typename... Arguments>
  void operator()(const LaunchShape& shape, Arguments&&... arguments) const {
    std::vector<BufferExtent> buffers;
    std::tuple<decltype(pass(arguments, buffers))...> values{pass(arguments, buffers)...};
    auto pointers = std::apply([](auto&... value) { return std::vector<void*>{&value...}; }, values);
    kernel_->launch(shape, pointers.data(), buffers, nullptr);
  }

  const LoadedKernel& kernel() const { return *kernel_; }

 private:
  template <typename T>
  static auto pass(T& argument, std::vector<BufferExtent>& buffers) {
    if constexpr (requires { argument.capacity(); }) {
      buffers.push_back({argument.data(), argument.size() * sizeof(argument[0]), !std::is_const_v<T>});
      return argument.data();
    } else {
      return argument;
    }
  }

  std::shared_ptr<const LoadedKernel> kernel_;
};

template <typename Error = InternalError, typename... Phrases>
auto failsWith(const Phrases&... phrases) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(phrases)...));
}

}  // namespace nvf::handwritten
