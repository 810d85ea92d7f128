// The calls that the compile worker makes into hipRTC, for builds without ROCm's headers.
#pragma once

#include <stddef.h>

extern "C" {

enum hiprtcResult : int {};
using hiprtcProgram = struct HiprtcProgram*;

const char* hiprtcGetErrorString(hiprtcResult);
hiprtcResult hiprtcCreateProgram(hiprtcProgram*, const char* source, const char* name, int header_count,
                                 const char** headers, const char** header_names);
hiprtcResult hiprtcCompileProgram(hiprtcProgram, int option_count, const char** options);
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram, size_t*);
hiprtcResult hiprtcGetProgramLog(hiprtcProgram, char*);
hiprtcResult hiprtcGetCodeSize(hiprtcProgram, size_t*);
hiprtcResult hiprtcGetCode(hiprtcProgram, char*);
hiprtcResult hiprtcDestroyProgram(hiprtcProgram*);
}
