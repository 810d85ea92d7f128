// The compiler and the device that a test program shares.
#pragma once

#include <memory>
#include <string>

#include "device/device.hpp"
#include "jit/compiler.hpp"

namespace fp4jit::test {

// FP4JIT_TEST_DEVICE, or "sim".
std::string device_id();

const std::shared_ptr<Compiler>& compiler();
Device& device();
const std::shared_ptr<Device>& shared_device();

// The simulator, whatever FP4JIT_TEST_DEVICE says.
Device& simulator();

// Where there is none, the test is reported as skipped.
bool has_compiler(const Target& target);

// A machine that tests its GPU need not have the simulator's compiler.
bool can_simulate();

// Compiles a source for a device and loads it there.
std::unique_ptr<Module> load(Device& device, const std::string& source);

}  // namespace fp4jit::test
