// LD_PRELOAD library that makes FFmpeg detect MOCK_CORE_COUNT cores.

#include <stdlib.h>

int av_cpu_count(void) { return atoi(getenv("MOCK_CORE_COUNT")); }
