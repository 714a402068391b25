/* Which kinds of generated code this computer's processor runs. */
#ifndef TILEWRIGHT_RUNTIME_PROCESSOR_H
#define TILEWRIGHT_RUNTIME_PROCESSOR_H

#include "codegen/cpu/machine.h"

bool processor_can_run(const Machine *machine);
const Machine *processor_best_machine(void);

#endif
