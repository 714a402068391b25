#ifndef TILEWRIGHT_CODEGEN_PTX_CODE_DEPTH_FIRST_H
#define TILEWRIGHT_CODEGEN_PTX_CODE_DEPTH_FIRST_H

#include "codegen/ptx/code/code.h"

/* Reorders a finished listing's arithmetic, where it has many divisions, to need fewer registers.
 */
void order_divisions_depth_first(Code *code);

#endif
