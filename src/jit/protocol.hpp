// What the library and its compile worker say to each other.
//
//   fp4jit-worker hiprtc LIBRARY ARCH | nvrtc LIBRARY SM_VERSION | clang PROGRAM
//
// The worker first replies with the compiler's identity, then once to each request.
// A reply is {kDone, result}, {kFailed, reason} or {kShortage, reason}. A compiler that cannot compile some of the
// chip's variants says which in a third field of its first reply.
#pragma once

namespace fp4jit::protocol {

inline constexpr const char* kHiprtc = "hiprtc";
inline constexpr const char* kNvrtc = "nvrtc";
inline constexpr const char* kClang = "clang";

inline constexpr const char* kCompile = "compile";          // then the source, then each option
inline constexpr const char* kDisassemble = "disassemble";  // then the machine code, then kListingRevision

// Part of the request, and so of its cache key. Raise it when the worker lists the same code differently.
inline constexpr const char* kListingRevision = "2";

inline constexpr const char* kDone = "done";
inline constexpr const char* kFailed = "failed";
inline constexpr const char* kShortage = "shortage";

}  // namespace fp4jit::protocol
