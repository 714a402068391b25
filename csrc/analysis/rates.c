/* Selects a target's throughput for a dtype, and its bandwidth for a working set. */
#include "analysis/report.h"

double rates_tensor_flops(const Rates *rates, DType operand) {
    int bytes = dtype_bytes(operand);
    if (bytes > 2)
        return operand == DTYPE_TFLOAT32 ? rates->tensor_flops[2] : 0;
    return operand == DTYPE_INT16 || operand == DTYPE_UINT16 ? 0 : rates->tensor_flops[bytes - 1];
}

double rates_vector_flops(const Rates *rates, DType operand) {
    return dtype_bytes(operand) == 8 ? rates->float64_flops : rates->float32_flops;
}

double rates_memory_bytes(const Rates *rates, double distinct_bytes) {
    return distinct_bytes < rates->warm_size ? rates->cache_bytes : rates->memory_bytes;
}
