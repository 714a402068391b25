/* Finds a kernel's program by a call's key, or has Python build it.
 *
 * Threads that miss at once each build a program, and the last one stays. That wastes a little
 * work, but needs no lock that a fork or a signal could find held. */
#include "binding/launch/launch.h"

/* How many programs a tensor function and a kernel keep. Each takes some of a process's mappings.
 */
enum { MOST_SHAPES = 512, MOST_VARIANTS = 4096 };

static uint64_t hash_key(const Call *call) {
    uint64_t hash = 0;
    for (int position = 0; position < call->key.count; position++) {
        uint64_t words[2];
        memcpy(words, &call->key.items[position], sizeof words);
        hash = hash_word(hash, words[0] + words[1] * 0x100000001B3u);
    }
    return hash;
}

static Py_ssize_t key_bytes(const Call *call) {
    return call->key.count * (Py_ssize_t)sizeof(KeyEntry);
}

static bool integers_fit(const ProgramObject *program, const Call *call) {
    for (int position = 0; position < program->integer_guards.count; position++) {
        const IntegerGuard *guard = &program->integer_guards.items[position];
        if (!abi_guard_allows(guard, (int64_t)call->slots.items[guard->slot]))
            return false;
    }
    return true;
}

/* Programs that were specialised on different values of an integer have the same key. */
static bool serves_call(const void *program, const void *call) {
    PyObject *key = ((const ProgramObject *)program)->key;
    return PyBytes_GET_SIZE(key) == key_bytes(call) &&
           memcmp(PyBytes_AS_STRING(key), ((const Call *)call)->key.items, key_bytes(call)) == 0 &&
           integers_fit(program, call);
}

static PyObject *look_up(Invocation *invocation) {
    const Call *call = &invocation->call;
    return table_find(&invocation->request->kernel->table, hash_key(call), serves_call, call);
}

PyObject *key_object(Invocation *invocation) {
    const Call *call = &invocation->call;
    return hold(invocation,
                PyBytes_FromStringAndSize((const char *)call->key.items, key_bytes(call)));
}

static void enter_in_table(void *data) {
    Invocation *invocation = data;
    DispatcherObject *kernel = invocation->request->kernel;
    table_put(&kernel->context, &kernel->table, hash_key(&invocation->call), serves_call,
              &invocation->call, invocation->program);
}

static int compare_last_uses(const void *first, const void *second) {
    const ProgramObject *left = ((const TableEntry *)first)->item,
                        *right = ((const TableEntry *)second)->item;
    uint64_t earlier = left ? left->last_use + 1 : 0, later = right ? right->last_use + 1 : 0;
    return (earlier < later) - (earlier > later);
}

static bool is_never_equal(const void *item, const void *key) {
    (void)item, (void)key;
    return false;
}

/* Keeps the half that were used last. None replaces another, so no two need comparing. */
static void forget_old_programs(Invocation *invocation) {
    DispatcherObject *kernel = invocation->request->kernel;
    Table *table = &kernel->table;
    Context *context = &invocation->call.context;
    TableEntry *entries = context_copy(context, table->entries, table->capacity, sizeof *entries);
    qsort(entries, table->capacity, sizeof *entries, compare_last_uses);
    size_t count = table->count;
    memset(table->entries, 0, table->capacity * sizeof *entries);
    table->count = 0;
    for (size_t position = 0; position < count / 2; position++)
        table_put(&kernel->context, table, entries[position].hash, is_never_equal, NULL,
                  entries[position].item);
    for (size_t position = count / 2; position < count; position++) {
        ProgramObject *old = entries[position].item;
        hold(invocation, Py_NewRef(old));
        if (PyDict_DelItem(kernel->programs, (PyObject *)old) < 0)
            fail_with_python_error(context);
    }
}

static void build_program(Invocation *invocation) {
    DispatcherObject *kernel = invocation->request->kernel;
    Call *call = &invocation->call;
    PyObject *built = hold(invocation, PyObject_CallMethod((PyObject *)kernel, "_build", "OO",
                                                           device_object(call->device),
                                                           describe_parameters(invocation)));
    if (!PyObject_TypeCheck(built, &ProgramType) || ((ProgramObject *)built)->key)
        CALL_FAIL(call, ERROR_INTERNAL, "_build must return a new Program");
    if (kernel->table.count >= (kernel->is_tensor ? MOST_SHAPES : MOST_VARIANTS))
        forget_old_programs(invocation);
    PyObject *key = key_object(invocation);
    invocation->program = (ProgramObject *)Py_NewRef(built);
    invocation->program->key = Py_NewRef(key);
    /* The table still points to a stale program, which must live until it no longer does. */
    PyObject *stale = look_up(invocation);
    if (stale)
        hold(invocation, Py_NewRef(stale));
    if (PyDict_SetItem(kernel->programs, built, Py_None) < 0 ||
        (stale && PyDict_DelItem(kernel->programs, stale) < 0) ||
        !run_guarded(&kernel->context, enter_in_table, invocation)) {
        kernel->table = (Table){0};
        fail_with_python_error(&call->context);
    }
}

void find_program(Invocation *invocation) {
    Call *call = &invocation->call;
    PyObject *found = look_up(invocation);
    invocation->program = (ProgramObject *)Py_XNewRef(found);
    if (!found || !program_is_fresh(&call->context, invocation->program)) {
        Py_CLEAR(invocation->program);
        build_program(invocation);
    }
    invocation->program->last_use = ++invocation->request->kernel->calls;
    check_misaligned(invocation);
    abi_add_integer_dims(call, &invocation->program->integer_guards,
                         invocation->program->executable.artefact->optimised);
}
