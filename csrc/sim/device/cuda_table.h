/* The simulator, behind the CUDA Runtime's table of functions. */
#ifndef TILEWRIGHT_SIM_DEVICE_CUDA_TABLE_H
#define TILEWRIGHT_SIM_DEVICE_CUDA_TABLE_H

#include "runtime/cuda_api.h"
#include "sim/simulator.h"

CudaApi sim_cuda_api(void);

/* Adds a device with its own memory, for good, and returns its ordinal. Not to be called from two
 * threads at once. */
int sim_cuda_add_device(Context *context, const GpuTarget *target);

/* For graph_table.c. */
const SimModule *sim_cuda_module_of(const void *kernel);
void sim_cuda_add_graphs(CudaApi *api);

#endif
