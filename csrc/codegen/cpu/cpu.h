/* The CPU back end: from optimised IR to one C file that exports a CpuEntry. */
#ifndef TILEWRIGHT_CODEGEN_CPU_CPU_H
#define TILEWRIGHT_CODEGEN_CPU_CPU_H

#include "codegen/cpu/machine.h"
#include "codegen/cpu/support.h"
#include "codegen/record.h"

#define CPU_ENTRY_NAME "tilewright_entry"

/* Runs the blocks numbered `first` to `end - 1`, where axis 0 of the grid varies fastest. Slot i
 * holds parameter i in its low bytes. `scratch` is this thread's own, aligned to 64 bytes. */
typedef void (*CpuEntry)(const uint64_t *slots, const int32_t grid[3], int64_t first, int64_t end,
                         void *scratch, const CpuSupport *support);

/* A block that may run for any length of time is never said to cost less than this. */
enum { CPU_OPEN_ENDED_COST = 20000 };

typedef struct {
    const char *source;
    size_t scratch_bytes;
    int64_t block_cost; /* a rough count of cycles, so that tiny grids wake no thread */
    CodeRecord record;
} CpuProgram;

/* The result lives in the function's context. */
CpuProgram cpu_generate(const Function *function, const Machine *machine,
                        const PassObserver *observer);

#endif
