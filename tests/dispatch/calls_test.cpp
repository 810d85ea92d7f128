#include <cstdlib>

#include "core/problem.hpp"
#include "core/reference.hpp"
#include "device/buffer.hpp"
#include "fixture.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

thread_local long host_allocations = 0;

}  // namespace

void* operator new(std::size_t bytes) {
  ++host_allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

TEST_CASE_METHOD(Fixture, "an untuned problem runs through the public classes alone") {
  options.cache_dir.clear();
  const Handle handle(options);
  CHECK(handle.device() == device().info().id);
  CHECK(handle.arch() == device().info().target.arch);
  const Operands operands = random_operands({.m = 5, .n = 24, .k = 96, .l = 2}, 1);
  CHECK(handle.explain(operands.problem).origin == Origin::heuristic);

  const auto on_device = [&](const Bytes& bytes) {
    const Memory memory(handle, bytes.size());
    memory.upload(bytes.data(), bytes.size());
    return memory;
  };
  Bytes result(bytes_of(DType::bf16, 2 * 5 * 24), kOutputPoison);
  const std::array memory{on_device(operands.a), on_device(operands.b), on_device(operands.b_scale), on_device(result)};
  handle.gemm(operands.problem,
              {.a = memory[0].data(), .b = memory[1].data(), .b_scale = memory[2].data(), .c = memory[3].data()});
  handle.synchronize();
  memory[3].download(result.data(), result.size());
  CHECK(compare(operands, result.data(), reference(operands)).fault.value_or("") == kNoFault);
  CHECK_THROWS_WITH(memory[3].upload(result.data(), result.size() + 1), Contains("exceeds"));
}

TEST_CASE("the simulator is never taken unasked") {
  if (const auto gpu = current_gpu()) {
    CHECK(Handle().device() == *gpu);
  } else {
    CHECK_THROWS_WITH(Handle(), Contains("no GPU") && Contains("\"sim\""));
  }
}

TEST_CASE_METHOD(Fixture, "an empty batch succeeds with null pointers, and loads and launches nothing") {
  const Handle handle = open();
  handle.gemm(small_problem(0), {}, stream);
  handle.warm_up(small_problem(0));
  CHECK(watched->loads == 0);
  handle.prepare(small_problem()).run(0, {}, stream);
  CHECK(watched->launches == 0);
}

TEST_CASE_METHOD(Fixture, "bad calls are refused by name, cold and warm, and launch nothing") {
  const Handle handle = open();
  Product product(small_problem());
  for (int pass = 0; pass < 2; ++pass) {
    const int launches = watched->launches;
    Arguments arguments = product.arguments();
    CHECK_THROWS_WITH(handle.gemm({.m = 4, .n = 64, .k = 720}, arguments), Contains("K = 720"));
    CHECK_THROWS_WITH(handle.gemm({.m = 0, .n = 64, .k = 720}, {}), Contains("K = 720"));
    CHECK_THROWS_WITH(handle.gemm(small_problem(-1), arguments), Contains("M = -1"));
    CHECK_THROWS_WITH(handle.gemm({.m = 4, .n = 64, .k = 1024, .b_layout = Layout::native}, arguments),
                      Contains("native"));
    arguments.b_scale = nullptr;
    CHECK_THROWS_WITH(handle.gemm(product.problem(), arguments), Contains("b_scale is null"));
    CHECK(watched->launches == launches);
    CHECK(product.fault_of_call(handle, stream) == kNoFault);
  }
}

TEST_CASE_METHOD(Fixture, "a lone row's stride is checked where it sets the batch stride, and ignored elsewhere") {
  const Handle handle = open();
  Product product({.m = 1, .n = 64, .k = 1024, .l = 2});
  Arguments arguments = product.arguments();
  arguments.a_strides.row = GENERATE(0, 1024);  // as a broadcast has it, and in elements
  CHECK_THROWS_WITH(handle.gemm(product.problem(), arguments, stream), Contains("strides count bytes"));
  arguments.a_strides.batch = 2048;
  product.poison(stream);
  handle.gemm(product.problem(), arguments, stream);
  CHECK(product.fault(stream) == kNoFault);
}

TEST_CASE_METHOD(Fixture, "a plan runs every M up to its own with one kernel, and outlives its handle") {
  const std::string config = to_string(scratch_config(small_problem()));
  const Plan plan = open().prepare(small_problem(33), {.config = config});
  CHECK(plan.explanation().config == config);
  CHECK(plan.explanation().origin == Origin::forced);
  CHECK(plan.problem() == small_problem(33));
  for (const std::int64_t m : {1, 33, 16, 17}) {
    Product product(small_problem(m));
    product.poison(stream);
    plan.run(m, product.arguments(), stream);
    CHECK(product.fault(stream) == kNoFault);
  }
  CHECK(watched->loads == 1);
  CHECK_THROWS_WITH(plan.run(34, {}), Contains("M = 34"));
  CHECK_THROWS_WITH(plan.run(-1, {}), Contains("M = -1"));
  CHECK_THROWS_WITH(plan.run(1, {}), Contains("null"));
}

TEST_CASE_METHOD(Fixture, "one plan gives a row the same bits at every M") {
  const Product product(small_problem(33));
  const std::string config = GENERATE(false, true) ? to_string(scratch_config(small_problem())) : "";
  const Plan plan = open().prepare(product.problem(), {.config = config});
  const auto first_rows = [&](std::int64_t m) {
    product.poison(stream);
    plan.run(m, product.arguments(), stream);
    auto c = product.output(stream);
    c.resize(bytes_of(product.problem().out_dtype, m * product.problem().n));
    return c;
  };
  const auto all = first_rows(33);
  for (const std::int64_t m : {1, 16, 17}) {
    const auto some = first_rows(m);
    CHECK(std::equal(some.begin(), some.end(), all.begin()));
  }
}

TEST_CASE_METHOD(Fixture, "a batched plan takes dense strides from the call's M") {
  Product product({.m = 3, .n = 64, .k = 1024, .l = 2});
  const Problem largest{.m = 33, .n = 64, .k = 1024, .l = 2};
  const Plan plan = open().prepare(largest, {.config = to_string(scratch_config(largest))});
  product.poison(stream);
  plan.run(3, product.arguments(), stream);
  CHECK(product.fault(stream) == kNoFault);
}

TEST_CASE_METHOD(Fixture, "a forced config is used or refused, never replaced") {
  Config config = scratch_config(small_problem());
  config.tile_n = 7;
  CHECK_THROWS_WITH(open().prepare(small_problem(), {.config = to_string(config)}), Contains("illegal"));
  CHECK_THROWS_AS(open().prepare(small_problem(), {.config = "fastest please"}), Error);
}

TEST_CASE_METHOD(Fixture, "a caller's workspace may hold anything, and the library then keeps none") {
  const Handle handle = open_with_scratch({16});
  Product product(small_problem());
  const Plan plan = handle.prepare(product.problem());
  const Buffer workspace(device(), plan.workspace_bytes());
  Arguments arguments = product.arguments();
  arguments.workspace = workspace.data();
  arguments.workspace_bytes = workspace.size();

  for (const bool zeroed : {false, true}) {
    arguments.workspace_zeroed = zeroed;
    device().fill(workspace.data(), zeroed ? 0 : 0xFF, workspace.size(), stream);
    const int fills = watched->fills;
    for (int call = 0; call < 3; ++call) {
      product.poison(stream);
      handle.gemm(product.problem(), arguments, stream);
      CHECK(product.fault(stream) == kNoFault);
    }
    CHECK(WatchedDevice::last_scratch() == workspace.data());
    if (zeroed) CHECK(watched->fills == fills);
  }
  CHECK(watched->allocations == 0);

  arguments.workspace_bytes = workspace.size() - 1;
  CHECK_THROWS_WITH(plan.run(16, arguments), Contains("needs " + std::to_string(workspace.size())));
  arguments.workspace_bytes = workspace.size();
  arguments.workspace = workspace.data() + 16;
  CHECK_THROWS_WITH(plan.run(16, arguments), Contains("misaligned"));
  arguments.workspace = nullptr;
  CHECK_THROWS_WITH(plan.run(16, arguments), Contains("has 0 bytes"));
}

TEST_CASE_METHOD(Fixture, "20 calls give identical bits") {
  const Handle handle = open_with_scratch({16});
  Product product(small_problem());
  REQUIRE(product.fault_of_call(handle, stream) == kNoFault);
  const auto first = product.output(stream);
  for (int call = 1; call < 20; ++call) {
    product.enqueue(handle, stream);
    REQUIRE(product.output(stream) == first);
  }
}

TEST_CASE_METHOD(Fixture, "warm calls allocate nothing, on the host or the device") {
  const Handle handle = open_with_scratch({16});
  const Product product(small_problem(64));
  const Arguments arguments = product.arguments();
  // HIP's runtime and the simulator allocate with this program's operator new.
  if (device().info().target.vendor == Vendor::amd) watched->in_place_of_launch = [](const Launch&) {};

  const long when_cold = host_allocations;
  handle.warm_up(small_problem(64), 1, stream);
  const Plan plan = handle.prepare(small_problem(16));
  const long when_warm = host_allocations;
  const std::array device_calls{watched->allocations.load(), watched->loads.load(), watched->fills.load()};
  for (std::int64_t m = 0; m <= 64; ++m) handle.gemm(small_problem(m), arguments, stream);
  for (std::int64_t m = 0; m <= 16; ++m) plan.run(m, arguments, stream);
  const long afterwards = host_allocations;

  device().synchronize(stream);
  CHECK(when_warm > when_cold);
  CHECK(afterwards == when_warm);
  CHECK(device_calls == std::array{watched->allocations.load(), watched->loads.load(), watched->fills.load()});
  CHECK(watched->launches >= 64 + 16);
}

TEST_CASE_METHOD(Fixture, "a warm-up's range is checked") {
  CHECK_THROWS_WITH(open().warm_up(small_problem(4), 5), Contains("M = 5"));
  CHECK_THROWS_WITH(open().warm_up(small_problem(4), -1), Contains("M = -1"));
  CHECK_THROWS_WITH(open().warm_up(small_problem(1 << 24)), Contains("at most"));
}

TEST_CASE_METHOD(Fixture, "M from 1 to 16384 costs few compiles, and none after a restart") {
  const auto compiles_to_warm_up = [&] {
    const auto fresh = std::make_shared<Compiler>(CompilerOptions{.cache_dir = folder / "kernels"});
    const Handle handle = open(fresh);
    handle.warm_up(small_problem(16384), 1, stream);
    const std::int64_t compiles = fresh->compiles();
    for (const std::int64_t m : {1, 77, 300})
      CHECK(Product(small_problem(m)).fault_of_call(handle, stream) == kNoFault);
    CHECK(fresh->compiles() == compiles);
    return compiles;
  };
  const std::int64_t at_first = compiles_to_warm_up();
  CHECK((at_first >= 1 && at_first <= 18));
  CHECK(watched->loads == at_first);
  CHECK(compiles_to_warm_up() == 0);
}
