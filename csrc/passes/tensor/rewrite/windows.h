/* How products over sliding windows read them. windows.c describes the three ways. */
#ifndef TILEWRIGHT_PASSES_TENSOR_REWRITE_WINDOWS_H
#define TILEWRIGHT_PASSES_TENSOR_REWRITE_WINDOWS_H

#include "passes/tensor/schedule.h"

/* Puts the longest axis of a contraction over windows innermost, where that is the best way. */
Function *order_windows(Function *function, TensorTarget target);

/* Whether it is a product whose right factor is windows that each block copies for itself. */
bool unfolds_windows(const Op *op, TensorTarget target);

/* Whether it is such a product, whose filters are better rearranged once than by each block. */
bool stores_filters(const Op *op, TensorTarget target);

/* Whether it is a product whose right factor is windows that are better stored. */
bool stores_windows(const Op *op, TensorTarget target);

#endif
