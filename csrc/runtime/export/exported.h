/* A kernel or a tensor function as C data, and calling it with no Python and no compiler.
 *
 * An exported file is the parts of the run time that `exported_call` reaches, the kernels, and one
 * `Exported`, which serialise.c writes. `_export/linker.py` puts them together. */
#ifndef TILEWRIGHT_RUNTIME_EXPORT_EXPORTED_H
#define TILEWRIGHT_RUNTIME_EXPORT_EXPORTED_H

#include "runtime/abi.h"
#include "runtime/executable.h"
#include "runtime/export/status.h"

#define NOT_FIXED INT64_MIN

/* A number, an array or a list of arrays. Tuples and records are flattened into these. */
typedef struct {
    EntryKind kind;
    const char *name;
    DType dtype;
    const Rule *rule; /* this and the next three are of an array, or of each in a list */
    int rank;
    const int64_t *extents, *strides; /* each of which may be NOT_FIXED */
} ExportedParameter;

/* The code for one set of assumptions about the arrays. */
typedef struct {
    const Artefact *artefact;
    const KeyEntry *assumed; /* by parameter */
    const CpuEntry *entries; /* by kernel, on a CPU */
} ExportedVariant;

typedef struct Exported Exported;

/* Fills in a device, or refuses one that cannot run the code. */
typedef void (*DeviceOpener)(Context *context, const Exported *exported, int ordinal,
                             Device *device);

struct Exported {
    LIST_OF(ExportedParameter) parameters;
    LIST_OF(ExportedVariant) variants; /* the fastest first */
    LIST_OF(const char *) result_names;
    IntegerGuardList integer_guards;
    const Signature *signature;
    const Dim *grid[3]; /* of a kernel, unless the caller gives it */
    bool needs_small_extents;

    DeviceOpener open_device;
    int (*current_ordinal)(Context *context); /* NULL on a CPU */
    const char *machine;                      /* on a CPU */
    int capability;                           /* on a GPU: the least, or the only one, */
    bool is_for_one_architecture;             /* if this is set */
};

typedef struct {
    const DLTensor *tensors;
    int64_t integer; /* or the length of a list */
    double real;
} ExportedArgument;

/* `arguments` has one for each parameter, and then one for each result. `error` may be NULL. */
TilewrightStatus exported_call(const Exported *exported, const ExportedArgument *arguments,
                               const int32_t *grid, void *stream, TilewrightError *error);

/* ---- devices.c ---- */

typedef struct {
    Context context;
    Device device;
    DeviceState state;
    Executable *executables; /* by variant */
} LoadedExport;

/* Loads the code at the first call for each device. It stays for good. */
const LoadedExport *exported_load(Context *context, const Exported *exported, int ordinal);

void exported_open_cpu(Context *context, const Exported *exported, int ordinal, Device *device);
void exported_open_gpu(Context *context, const Exported *exported, int ordinal, Device *device);
int exported_current_gpu(Context *context);

#endif
