// What the real compilers make of the generated source. Nothing here runs.
#include <map>
#include <set>
#include <sstream>

#include "codegen/generate.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "core/experts.hpp"
#include "db/database.hpp"
#include "os/paths.hpp"
#include "support/code_object.hpp"
#include "support/devices.hpp"
#include "support/test.hpp"

namespace fp4jit {
namespace {

using test::require_compiler;

constexpr MoeProblem kLayer{Op::mxfp4_w4a16, 1024, 2880, 2880, 32, 4};

// The instructions alone: the rest of a code object names its source, and so differs for every variant.
std::vector<std::byte> machine_code(const Problem& problem, const Config& config, const Target& target) {
  return test::instructions_of(*test::compiler()->compile(generate_source(problem, config, target), target));
}

// Configs that differ from `base` in one knob, by that knob's name.
std::multimap<std::string, Config> neighbours(const Config& base, const Family& family) {
  const std::map<std::string, int Config::*> fields{{"tile M", &Config::tile_m},   {"tile N", &Config::tile_n},
                                                    {"tile K", &Config::tile_k},   {"waves M", &Config::waves_m},
                                                    {"waves N", &Config::waves_n}, {"waves K", &Config::waves_k},
                                                    {"stages", &Config::stages},   {"split", &Config::split_k}};
  std::multimap<std::string, Config> near;
  for (const auto& [name, field] : fields) {
    for (const int value : {base.*field / 2, base.*field + 1, base.*field * 2}) {
      near.emplace(name, base)->second.*field = value;
    }
  }
  near.emplace("quant", base)->second.separate = !base.separate;
  for (const ExtraKnob& knob : family.extra_knobs()) {
    const int value = base.extra(knob.name) == 0 ? std::min(knob.most, 3) : 0;
    near.emplace(knob.name, base)->second.set_extra(knob.name, value);
    if (value == 0) near.emplace(knob.name, base)->second.set_extra(knob.name, 2 * base.extra(knob.name));
  }
  return near;
}

// Changes each knob that is not in `seen` yet, in the first candidate that allows it.
void vary_new_knobs(const Family& family, const Problem& problem, const Target& target, std::set<std::string>& seen) {
  for (const Config& base : candidates(problem, target)) {
    if (base.family != family.name()) continue;
    for (const auto& [knob, other] : neighbours(base, family)) {
      if (why_illegal(problem, other, target) || !seen.insert(knob).second) continue;
      INFO(to_string(base) << " against " << to_string(other));
      CHECK((machine_code(problem, base, target) != machine_code(problem, other, target)));
    }
  }
}

}  // namespace

TEST_CASE("Every knob changes the machine code") {
  const Target target = target_for(GENERATE("gfx950", "sm_90"));
  require_compiler(target);

  std::set<std::string> varied;
  for (const Family* family : families_for(target)) {
    std::set<std::string> seen;
    for (const auto& [op, m] : {std::pair(Op::mxfp4, 32), {Op::mxfp4, 2048}, {Op::mxfp4_w4a16, 2048}}) {
      const Problem problem{
          .op = op, .m = m, .n = 2048, .k = 8192, .b_layout = Layout::aiter, .b_scale_layout = Layout::aiter};
      vary_new_knobs(*family, problem, target, seen);
    }
    vary_new_knobs(*family, {.m = 256, .n = 2048, .k = 1024}, target, seen);
    vary_new_knobs(*family, {.m = 4096, .n = 4096, .k = 256, .a_dtype = DType::fp4}, target, seen);
    vary_new_knobs(*family, {.op = Op::mxfp4_w4a8, .m = 2048, .n = 2048, .k = 8192}, target, seen);
    vary_new_knobs(*family, products_of({Op::mxfp4_w4a8, 1024, 2880, 2880, 32, 4}).up, target, seen);
    vary_new_knobs(*family, products_of(kLayer).up, target, seen);
    vary_new_knobs(*family, products_of({Op::mxfp4, 8192, 7168, 256, 256, 8}).up, target, seen);
    vary_new_knobs(*family, at_m(products_of(kLayer).down, 1), target, seen);
    if (family->reads(Layout::sm90_v1)) {
      vary_new_knobs(*family,
                     {Op::mxfp4_w4a8, 8192, 4096, 512, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1},
                     target, seen);
    }
    for (const ExtraKnob& knob : family->extra_knobs()) {
      // There the problem allows just one of these.
      if (family->folds_scales() && (knob.name == "tma" || knob.name == "gather")) continue;
      INFO(knob.name << " of " << family->name());
      CHECK(seen.contains(std::string(knob.name)));
    }
    varied.merge(seen);
  }
  for (const char* knob : {"tile M", "tile N", "tile K", "waves N", "waves K", "stages", "split", "quant"}) {
    INFO(knob << " on " << target.arch);
    CHECK(varied.contains(knob));
  }
}

TEST_CASE("No shipped gfx950 variant spills") {
  const Target target = target_for("gfx950");
  require_compiler(target);
  const Database shipped = Database::read(shipped_database_dir() / "gfx950.json");
  REQUIRE_FALSE(shipped.entries().empty());
  for (const auto& [key, entry] : shipped.entries()) {
    const auto object = test::compiler()->compile(generate_source(key.problem, entry.config, target), target);
    // The metadata is MessagePack, where a key's value follows it and zero is one zero byte.
    const std::string_view bytes(reinterpret_cast<const char*>(object->data()), object->size());
    constexpr std::string_view kKey = ".private_segment_fixed_size";
    INFO(describe(key.problem) << ' ' << to_string(entry.config));
    REQUIRE(bytes.find(kKey) != std::string_view::npos);
    for (std::size_t at = bytes.find(kKey); at != std::string_view::npos; at = bytes.find(kKey, at + 1)) {
      CHECK(bytes.at(at + kKey.size()) == 0);
    }
  }
}

TEST_CASE("On gfx950, partial sums and the reset of their counter have system scope") {
  const Target target = target_for("gfx950");
  require_compiler(target);
  const Problem problem{.m = 64, .n = 512, .k = 2048, .a_dtype = DType::fp4};
  const Config config =
      parse_config(GENERATE("direct:tile=16x32x256,split=4", "tiled:tile=64x64x256,waves=2x2x1,stages=3,split=2"));
  std::istringstream listing(test::compiler()->disassemble(machine_code(problem, config, target), target));
  std::set<std::string> scoped;
  for (std::string offset, size, opcode, rest; listing >> offset >> size >> opcode && std::getline(listing, rest);) {
    if (!rest.ends_with(" sc1")) continue;
    CHECK_THAT(rest, Catch::EndsWith(" sc0 sc1"));
    scoped.insert(opcode);
  }
  CHECK(scoped == std::set<std::string>{"buffer_load_dwordx4", "buffer_store_dwordx4", "global_store_dword"});
}

TEST_CASE("On gfx950, through=1 gives outputs' stores system scope") {
  const Target target = target_for("gfx950");
  require_compiler(target);
  const auto [config, opcode] =
      GENERATE(table<std::string, std::string>({{"direct:tile=16x32x256,waves=1x1x2,through=1", "dwordx2"},
                                                {"tiled:tile=32x64x128,waves=2x2x1,stages=2,through=1", "dwordx4"}}));
  const auto code = machine_code({.m = 64, .n = 512, .k = 256, .a_dtype = DType::fp4}, parse_config(config), target);
  std::istringstream listing(test::compiler()->disassemble(code, target));
  std::set<std::string> scoped;
  for (std::string offset, size, name, rest; listing >> offset >> size >> name && std::getline(listing, rest);) {
    if (rest.ends_with(" sc0 sc1")) scoped.insert(name);
  }
  CHECK(scoped.contains("global_store_" + opcode));
}

TEST_CASE("The largest legal tiles of wgmma compile") {
  const Target target = target_for("sm_90");
  require_compiler(target);
  const Problem problem{.m = 512, .n = 1024, .k = 1024};
  // Each count of warps leaves a thread other registers, at its start and after the feeders give up theirs.
  for (const char* const warps : {"4x1", "4x1,feeders=1", "8x1", "8x1,feeders=1", "12x1,feeders=1", "16x1"}) {
    Config config = parse_config(std::string("wgmma:tile=256x64x384,waves=1x") + warps);
    config.tile_n = 16 * config.waves_n;
    while (config.tile_m > 8 && why_illegal(problem, config, target)) config.tile_m -= 8;
    INFO(to_string(config));
    CHECK_FALSE(machine_code(problem, config, target).empty());
  }
}

// Where the assembler cannot prove that a batch's registers are left alone, it puts a fence and a wait around each
// wgmma. That is right, and a third slower.
TEST_CASE("The assembler lets a batch of wgmma run without waits") {
  const Target target = target_for("sm_90");
  require_compiler(target);
  const auto [op, config] = GENERATE(table<Op, std::string>(
      {{Op::nvfp4_w4a16, "wgmma:tile=128x256x512,waves=1x8x1,stages=3,overlap=1,persistent=1,tma=1"},
       {Op::mxfp4_w4a16, "wgmma:tile=152x192x512,waves=1x12x1,stages=2,parts=6,persistent=1,tma=1"},
       {Op::mxfp4_w4a8, "wgmma8:tile=288x128x640,waves=1x8x1,stages=4,pairs=1,parts=4,persistent=1,tma=1"},
       {Op::mxfp4_w4a8, "wgmma8:tile=256x128x512,waves=1x8x1,stages=2,ahead=1,pairs=1,parts=2,streamk=13,tma=1"}}));
  const Problem problem{op, 2048, 28672, 3584, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1};
  const std::vector<std::byte> code = machine_code(problem, parse_config(config), target);
  // An instruction has 16 bytes, and its low 9 bits name it.
  std::map<int, int> counts;
  for (std::size_t at = 0; at + 16 <= code.size(); at += 16)
    ++counts[std::to_integer<int>(code[at]) | std::to_integer<int>(code[at + 1]) % 2 << 8];
  const int multiplies = counts[0x1F0] + counts[0x1F3];
  const int fences_and_waits = counts[0x1C5];
  CAPTURE(config);
  CHECK(multiplies >= 8);
  CHECK(fences_and_waits < multiplies);
}

TEST_CASE("Every op compiles for every NVIDIA generation") {
  const Target target = target_for(GENERATE("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"));
  require_compiler(target);
  const Problem problem = GENERATE(
      Problem{.op = Op::mxfp4, .m = 300, .n = 2880, .k = 2880, .a_dtype = DType::fp16, .rule = Rule::floor},
      Problem{.op = Op::mxfp4_w4a16, .m = 16, .n = 512, .k = 8192, .a_dtype = DType::fp16, .b_layout = Layout::aiter},
      Problem{.op = Op::nvfp4, .m = 7168, .n = 1, .k = 2048, .a_dtype = DType::fp4, .a_scale_layout = Layout::blocked},
      Problem{Op::mxfp4_w4a16, 48, 4096, 2880, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1},
      products_of(kLayer).up, products_of(kLayer).down, products_of({Op::nvfp4, 16, 2048, 768, 128, 8}).up,
      Problem{.op = Op::mxfp4_w4a8, .m = 24, .n = 512, .k = 2880},
      Problem{.op = Op::mxfp4_w4a8, .m = 8192, .n = 4096, .k = 2880},
      Problem{.op = Op::nvfp4, .m = 5, .n = 100, .k = 720, .out_dtype = DType::fp32},
      Problem{.op = Op::nvfp4_w4a16, .m = 128, .n = 4096, .k = 4096, .b_scale_layout = Layout::aiter});
  INFO(describe(problem) << " on " << target.arch);
  CHECK_FALSE(machine_code(problem, heuristic_config(problem, target), target).empty());
}

}  // namespace fp4jit
