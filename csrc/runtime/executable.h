/* An artefact on a device: its kernels loaded, and ready to launch. */
#ifndef TILEWRIGHT_RUNTIME_EXECUTABLE_H
#define TILEWRIGHT_RUNTIME_EXECUTABLE_H

#include "runtime/call.h"
#include "runtime/pool.h"

/* The CUDA driver keeps these for as long as the library, as it may assemble lazily. */
typedef struct {
    int names[2];
    void *values[2];
    char errors[768];
} JitOptions;

typedef struct {
    CpuKernel cpu; /* its entry is set from outside, once the source has been through `cc` */
    JitOptions jit;
    void *library, *function;
} LoadedKernel;

typedef struct {
    const Artefact *artefact;
    const Device *device;
    LoadedKernel *kernels; /* one for each of the artefact's */
    GraphCache *graphs;    /* NULL unless its calls may become CUDA graphs */
} Executable;

/* With nothing loaded yet. */
Executable executable_new(Context *context, const Artefact *artefact, const Device *device);

/* Jobs for a session: hand an Executable's PTX to its GPU, and take it back. */
void executable_load(Session *session, void *executable);
void executable_unload(Session *session, void *executable);

/* Launches one kernel on the call's grid. Its slots must hold addresses on the device. */
void executable_launch(Session *session, const Executable *executable, int number, Call *call);

CpuLaunch executable_cpu_launch(const Executable *executable, int number, const Call *call);

#endif
