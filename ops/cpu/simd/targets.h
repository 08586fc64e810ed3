// Included by each file of this folder, before Highway. Such a file is compiled once for each
// instruction set, and the best is picked when it is first called.
#pragma once

// The later kinds of AVX-512 add nothing for f32, and oneDNN serves the CPUs before AVX2.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_EMU128 | HWY_SCALAR))
