/* Each object becomes one static variable, declared when it is first pointed to and defined later,
 * so cycles need no care:
 *
 *     static Value value_3;
 *     static Op op_2;
 *     static Op op_2 = {.code = 7, .operands = {(Value *[]){&value_3, }, 1, 1}, };
 *
 * Only the fields that the run time reads are written, and none that is zero. A field that it comes
 * to read must be added here. */
#include "runtime/export/serialise.h"

#include <inttypes.h>

typedef struct Serialiser Serialiser;

typedef struct {
    const char *type, *prefix;
    void (*write_fields)(Serialiser *out, const void *object);
} ObjectKind;

typedef struct {
    const void *object;
    const ObjectKind *kind;
    int number;
} PendingObject;

struct Serialiser {
    Context *context;
    Text declarations, text;
    Table known;
    LIST_OF(PendingObject *) pending;
};

static const ObjectKind ATOM, DIM, TYPE, LOCATION, VALUE, BLOCK, OP, FUNCTION, BUFFER, LAUNCH,
    SCHEDULE, TENSOR_MAP, ARTEFACT, RULE, SIGNATURE;

/* ---- Fields. `self` must point to the object being written ---- */

static bool is_object(const void *item, const void *key) {
    const PendingObject *left = item, *right = key;
    return left->object == right->object && left->kind == right->kind;
}

static void write_address(Serialiser *out, const ObjectKind *kind, const void *object) {
    if (!object) {
        text_append(&out->text, "NULL, ");
        return;
    }
    PendingObject key = {object, kind, out->pending.count};
    uint64_t hash = hash_word(0, (uintptr_t)object);
    PendingObject *found = table_find(&out->known, hash, is_object, &key);
    if (!found) {
        found = context_copy(out->context, &key, 1, sizeof key);
        table_put(out->context, &out->known, hash, is_object, &key, found);
        LIST_APPEND(out->context, &out->pending, found);
        text_format(&out->declarations, "static %s %s_%d;\n", kind->type, kind->prefix, key.number);
    }
    text_format(&out->text, "&%s_%d, ", kind->prefix, found->number);
}

static void write_integer(Serialiser *out, int64_t value) {
    if (value == INT64_MIN)
        text_append(&out->text, "INT64_MIN, ");
    else
        text_format(&out->text, "%" PRId64 ", ", value);
}

/* A line at a time, so that PTX can be read. */
static void write_string(Serialiser *out, const char *string) {
    do {
        size_t length = strcspn(string, "\n");
        length += string[length] != '\0';
        text_append_quoted(&out->text, context_format(out->context, "%.*s", (int)length, string));
        string += length;
        text_append(&out->text, *string ? "\n" : ", ");
    } while (*string);
}

/* Starts a field, unless it is zero. */
static bool has_field(Serialiser *out, const char *name, bool is_present) {
    if (is_present)
        text_format(&out->text, ".%s = ", name);
    return is_present;
}

#define WRITE(string) text_append(&out->text, string)
#define INTEGER(field)                                                                             \
    if (has_field(out, #field, self->field != 0))                                                  \
    write_integer(out, (int64_t)self->field)
#define STRING(field)                                                                              \
    if (has_field(out, #field, self->field != NULL))                                               \
    write_string(out, self->field)
#define POINTER(field, kind)                                                                       \
    if (has_field(out, #field, self->field != NULL))                                               \
    write_address(out, &(kind), self->field)

/* `item` is an expression that writes element `at`. `opening` is "" for an array within the object,
 * and a cast for one that it points to. */
#define ARRAY(field, opening, count, item)                                                         \
    for (int at = 0; at < (count); at++)                                                           \
    WRITE(at == 0 ? "." #field " = " opening "{" : ""), item, WRITE(at + 1 == (count) ? "}, " : "")

#define LIST(field, Item, item)                                                                    \
    INTEGER(field.count);                                                                          \
    ARRAY(field.items, "(" #Item "[])", self->field.count, item)

#define POINTERS(field, Item, kind)                                                                \
    LIST(field, Item, write_address(out, &(kind), self->field.items[at]))
#define STRUCTS(field, Item, write)                                                                \
    LIST(field, Item, write_struct(out, write, &self->field.items[at]))

static void write_struct(Serialiser *out, void (*write_fields)(Serialiser *, const void *),
                         const void *object) {
    WRITE("{");
    size_t length = out->text.length;
    write_fields(out, object);
    WRITE(out->text.length == length ? "0}, " : "}, ");
}

/* ---- Dims and the IR ---- */

static void write_atom(Serialiser *out, const void *object) {
    const Atom *self = object;
    STRING(name);
    INTEGER(range.low);
    INTEGER(range.high);
    POINTER(numerator, DIM);
    POINTER(denominator, DIM);
}

static void write_term(Serialiser *out, const void *object) {
    const Term *self = object;
    INTEGER(coefficient);
    INTEGER(degree);
    ARRAY(factors, "(const Atom *[])", self->degree, write_address(out, &ATOM, self->factors[at]));
}

static void write_dim(Serialiser *out, const void *object) {
    const Dim *self = object;
    INTEGER(count);
    INTEGER(weight);
    ARRAY(terms, "(Term[])", self->count, write_struct(out, write_term, &self->terms[at]));
}

static void write_type(Serialiser *out, const void *object) {
    const Type *self = object;
    INTEGER(dtype);
    INTEGER(is_pointer);
    INTEGER(rank);
    INTEGER(size);
    ARRAY(extents, "", self->rank, write_integer(out, self->extents[at]));
    ARRAY(dims, "", self->rank, write_address(out, &DIM, self->dims[at]));
}

static void write_location(Serialiser *out, const void *object) {
    const Location *whole = object;
    const char *slash = strrchr(whole->file, '/');
    const Location *self = &(Location){slash ? slash + 1 : whole->file, .line = whole->line};
    STRING(file);
    INTEGER(line);
}

static void write_value(Serialiser *out, const void *object) {
    const Value *self = object;
    INTEGER(id);
    POINTER(type, TYPE);
}

static void write_block(Serialiser *out, const void *object) {
    const Block *self = object;
    POINTERS(arguments, Value *, VALUE);
}

static void write_op(Serialiser *out, const void *object) {
    const Op *self = object;
    INTEGER(code);
    POINTERS(operands, Value *, VALUE);
    POINTERS(results, Value *, VALUE);
    POINTER(location, LOCATION);
    POINTER(target, OP);
    ARRAY(regions, "", self->region_count, write_address(out, &BLOCK, self->regions[at]));
    INTEGER(attributes.bits);
    INTEGER(attributes.rounding);
    INTEGER(attributes.flush);
    INTEGER(attributes.propagate_nan);
    INTEGER(attributes.offset);
    STRING(attributes.text);
    POINTER(attributes.dim, DIM);
}

static void write_parameter(Serialiser *out, const void *object) {
    const Parameter *self = object;
    POINTER(variable, ATOM);
    INTEGER(is_rebound);
}

static void write_function(Serialiser *out, const void *object) {
    const Function *self = object;
    POINTER(location, LOCATION);
    INTEGER(hints.flat_grid);
    INTEGER(value_count);
    if (!self->is_tensor)
        return;
    POINTER(body, BLOCK);
    STRUCTS(parameters, Parameter, write_parameter);
}

/* ---- A tensor function's schedule ---- */

static void write_buffer(Serialiser *out, const void *object) {
    const TensorBuffer *self = object;
    INTEGER(kind);
    INTEGER(number);
    INTEGER(position);
    POINTER(bytes, DIM);
}

static void write_source(Serialiser *out, const void *object) {
    const ParameterSource *self = object;
    POINTER(buffer, BUFFER);
    POINTER(scalar, VALUE);
    POINTER(size, DIM);
    INTEGER(offset);
}

static void write_short_extent(Serialiser *out, const void *object) {
    const ShortExtent *self = object;
    POINTER(dim, DIM);
    INTEGER(longest);
}

static void write_launch(Serialiser *out, const void *object) {
    const TensorLaunch *self = object;
    INTEGER(program);
    INTEGER(is_persistent);
    POINTER(blocks, DIM);
    ARRAY(grid, "", COUNT_OF(self->grid), write_address(out, &VALUE, self->grid[at]));
    STRUCTS(sources, ParameterSource, write_source);
    POINTERS(narrower, TensorLaunch *, LAUNCH);
    STRUCTS(short_extents, ShortExtent, write_short_extent);
}

static void write_step(Serialiser *out, const void *object) {
    const Step *self = object;
    INTEGER(kind);
    POINTER(op, OP);
    POINTER(value, VALUE);
    POINTER(launch, LAUNCH);
    POINTER(buffers[0], BUFFER);
    POINTER(buffers[1], BUFFER);
    STRUCTS(regions[0], Step, write_step);
    STRUCTS(regions[1], Step, write_step);
}

static void write_schedule(Serialiser *out, const void *object) {
    const Schedule *self = object;
    POINTER(function, FUNCTION);
    STRUCTS(steps, Step, write_step);
    POINTERS(results, const Type *, TYPE);
    POINTERS(buffers, TensorBuffer *, BUFFER);
    POINTERS(allocations, const Dim *, DIM);
}

/* ---- Kernels ---- */

static void write_launch_value(Serialiser *out, const void *object) {
    const LaunchValue *self = object;
    INTEGER(slot);
    INTEGER(constant);
    INTEGER(factor);
}

static void write_tensor_map(Serialiser *out, const void *object) {
    const TensorMapPlan *self = object;
    INTEGER(list_slot);
    INTEGER(pointer_slot);
    INTEGER(element_bytes);
    INTEGER(rank);
    INTEGER(row_bytes);
    ARRAY(extents, "", self->rank, write_struct(out, write_launch_value, &self->extents[at]));
    ARRAY(strides, "", self->rank, write_struct(out, write_launch_value, &self->strides[at]));
    ARRAY(box, "", self->rank, write_integer(out, self->box[at]));
}

static void write_ptx_parameter(Serialiser *out, const void *object) {
    const PtxParameter *self = object;
    INTEGER(slot);
    POINTER(tensor_map, TENSOR_MAP);
}

static void write_kernel(Serialiser *out, const void *object) {
    const CompiledKernel *self = object;
    POINTER(optimised, FUNCTION);
    INTEGER(log.is_used);
    INTEGER(log.capacity);
    INTEGER(log.probe_count);
    POINTERS(log.sites, const Op *, OP);
    INTEGER(cpu.scratch_bytes);
    INTEGER(cpu.block_cost);
    STRING(ptx.entry);
    INTEGER(ptx.threads);
    INTEGER(ptx.shared_bytes);
    INTEGER(ptx.parts);
    INTEGER(ptx.has_grid_wait);
    STRUCTS(ptx.parameters, PtxParameter, write_ptx_parameter);
    STRING(ptx.source);
}

static void write_effects(Serialiser *out, const void *object) {
    const ParameterEffects *self = object;
    INTEGER(is_read);
    INTEGER(is_written);
}

static void write_artefact(Serialiser *out, const void *object) {
    const Artefact *self = object;
    int slots =
        self->optimised->parameters.count + (self->schedule ? self->schedule->results.count : 0);
    POINTER(optimised, FUNCTION);
    POINTER(schedule, SCHEDULE);
    POINTERS(dims, const Atom *, ATOM);
    INTEGER(first_dim_slot);
    INTEGER(depends_on_data);
    INTEGER(can_be_graph);
    ARRAY(effects, "(ParameterEffects[])", slots,
          write_struct(out, write_effects, &self->effects[at]));
    STRUCTS(kernels, CompiledKernel, write_kernel);
}

/* ---- The signature. Static sizes are checked by `ExportedParameter` ---- */

static void write_rule(Serialiser *out, const void *object) {
    const Rule *self = object;
    INTEGER(kind);
    INTEGER(is_wide);
    INTEGER(is_typed);
    INTEGER(dtype);
    POINTERS(shape, const Dim *, DIM);
}

static void write_equation(Serialiser *out, const void *object) {
    const Equation *self = object;
    INTEGER(variable);
    POINTER(rule, RULE);
    INTEGER(axis);
    INTEGER(is_linear);
}

static void write_signature(Serialiser *out, const void *object) {
    const Signature *self = object;
    POINTERS(variables, const Atom *, ATOM);
    STRUCTS(equations, Equation, write_equation);
}

static void write_exported_parameter(Serialiser *out, const void *object) {
    const ExportedParameter *self = object;
    INTEGER(kind);
    STRING(name);
    INTEGER(dtype);
    POINTER(rule, RULE);
    INTEGER(rank);
    ARRAY(extents, "(int64_t[])", self->rank, write_integer(out, self->extents[at]));
    ARRAY(strides, "(int64_t[])", self->rank, write_integer(out, self->strides[at]));
}

static void write_integer_guard(Serialiser *out, const void *object) {
    const IntegerGuard *self = object;
    INTEGER(slot);
    INTEGER(is_dim);
    INTEGER(value);
}

static void write_entry(Serialiser *out, const void *object) {
    const KeyEntry *self = object;
    INTEGER(layout);
    INTEGER(alias_group);
    INTEGER(unit_axes);
    INTEGER(wide_extents);
    INTEGER(wide_strides);
    INTEGER(ignored_strides);
}

static void write_variant(Serialiser *out, const Exported *exported, int number) {
    const ExportedVariant *self = &exported->variants.items[number];
    WRITE("{");
    POINTER(artefact, ARTEFACT);
    ARRAY(assumed, "(KeyEntry[])", exported->parameters.count,
          write_struct(out, write_entry, &self->assumed[at]));
    ARRAY(entries, "(CpuEntry[])", exported->machine ? self->artefact->kernels.count : 0,
          text_format(&out->text, "(CpuEntry)(void (*)(void))kernel_%d_%d, ", number, at));
    WRITE("}, ");
}

static void write_exported(Serialiser *out, const Exported *self) {
    WRITE("static const Exported the_export = {");
    STRUCTS(parameters, ExportedParameter, write_exported_parameter);
    LIST(variants, ExportedVariant, write_variant(out, self, at));
    LIST(result_names, const char *, write_string(out, self->result_names.items[at]));
    STRUCTS(integer_guards, IntegerGuard, write_integer_guard);
    POINTER(signature, SIGNATURE);
    ARRAY(grid, "", COUNT_OF(self->grid), write_address(out, &DIM, self->grid[at]));
    INTEGER(needs_small_extents);
    STRING(machine);
    INTEGER(capability);
    INTEGER(is_for_one_architecture);
    WRITE(self->machine
              ? ".open_device = exported_open_cpu};\n"
              : ".open_device = exported_open_gpu, .current_ordinal = exported_current_gpu};\n");
}

/* clang-format off */
static const ObjectKind
    ATOM = {"Atom", "atom", write_atom},
    DIM = {"Dim", "dim", write_dim},
    TYPE = {"Type", "type", write_type},
    LOCATION = {"Location", "location", write_location},
    VALUE = {"Value", "value", write_value},
    BLOCK = {"Block", "block", write_block},
    OP = {"Op", "op", write_op},
    FUNCTION = {"Function", "function", write_function},
    BUFFER = {"TensorBuffer", "buffer", write_buffer},
    LAUNCH = {"TensorLaunch", "launch", write_launch},
    SCHEDULE = {"Schedule", "schedule", write_schedule},
    TENSOR_MAP = {"TensorMapPlan", "tensor_map", write_tensor_map},
    ARTEFACT = {"Artefact", "artefact", write_artefact},
    RULE = {"Rule", "rule", write_rule},
    SIGNATURE = {"Signature", "signature", write_signature};
/* clang-format on */

const char *serialise_export(Context *context, const Exported *exported) {
    Serialiser serialiser = {context, {.context = context}, .text = {.context = context}},
               *out = &serialiser;
    write_exported(out, exported);
    for (int number = 0; number < out->pending.count; number++) {
        const PendingObject *next = out->pending.items[number];
        text_format(&out->text, "static %s %s_%d = ", next->kind->type, next->kind->prefix, number);
        write_struct(out, next->kind->write_fields, next->object);
        out->text.length -= strlen(", ");
        WRITE(";\n");
    }
    text_append(&out->declarations, text_string(&out->text));
    return text_string(&out->declarations);
}
