/* How many registers a thread of a kernel needs, estimated from its PTX instructions. */
#ifndef TILEWRIGHT_ANALYSIS_REGISTERS_H
#define TILEWRIGHT_ANALYSIS_REGISTERS_H

struct Code;

enum { REGISTER_BYTES = 4 };

/* The fewest with which ptxas can be expected not to spill. */
int registers_needed(const struct Code *code);

#endif
