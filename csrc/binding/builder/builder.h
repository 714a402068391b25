/* What the files that bind the language layer share.
 *
 * Python calls `Builder.emit(name, *arguments)`. A table (operations.c) says what kind
 * each argument is, arguments.c converts them, and results come back as value objects. */
#ifndef TILEWRIGHT_BINDING_BUILDER_BUILDER_H
#define TILEWRIGHT_BINDING_BUILDER_BUILDER_H

#include "binding/binding.h"
#include "ir/language/language.h"

typedef struct {
    PyObject ob_base;
    ModuleObject *module;
    Function *caller; /* the tensor function that launches this kernel, whose module it shares */
    Builder *builder; /* NULL once the function is finished */
    PyTypeObject *value_class; /* of results */
    PyObject *describe;        /* a function that names any object in an error message */
    OpList handles;            /* Python knows an op by its position here */
    LIST_OF(Location) sites;   /* likewise each inlined call: its file and its caller */
    const char *combine_name;  /* of the combine function that is being built */
} BuilderObject;

typedef struct {
    PyObject ob_base;
    ModuleObject *module;
    Value *value;
    PyObject *name; /* how the user spelled it, if an error may need that */
    /* It is computed from constants alone. A value that folds only because the launch was
     * specialised does not count, or a kernel's dtypes could depend on its arguments' alignment. */
    bool is_constant;
} ValueObject;

extern PyTypeObject ValueType;

PyObject *value_object_new(BuilderObject *owner, Value *value, bool is_constant);

typedef union {
    SourceOperand operand;
    SourceOperands operands;
    int64_t integer;
    Integers integers;
    Extents extents;
    const SplitList *splits;
    int choice;
    bool flag;
    const char *text;
    const ArrayValue *array;
    const Dim *dim;
    ParameterFacts declared;
    Op *op;
} BuilderArgument;

enum { MAX_ARGUMENTS = 10 };

typedef struct {
    BuilderObject *owner;
    Builder *builder;
    BuilderArgument arguments[MAX_ARGUMENTS];
    bool uses_run_time_value;
} BuilderCall;

/* `parameters` is a list such as "x:o axis:i"; arguments.c explains the letters. */
void convert_arguments(BuilderCall *call, const char *parameters, PyObject *const *objects,
                       int count);

typedef struct {
    enum { RESULT_NONE, RESULT_VALUE, RESULT_VALUES, RESULT_INTEGER } kind;
    Value *value;
    ValueList values;
    int integer;
} Result;

typedef struct {
    const char *name, *parameters;
    bool allowed_in_combine; /* it may be used in a combine function */
    Result (*run)(BuilderCall *call);
} BuilderOperation;

/* Ends with a row that has no name. */
extern const BuilderOperation BUILDER_OPERATIONS[];

#endif
