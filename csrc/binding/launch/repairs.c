/* Host arrays that no kernel can use in place: byte-swapped ones, and those whose elements are not
 * aligned, such as a field of packed records. NumPy makes a clean copy, and takes the results back.
 *
 * A CPU can read elements at any address, as it must those of many a mapped checkpoint. So an array
 * whose only fault is where it starts stays in place. If the program then turns out to write that
 * memory, the call starts again with copies. */
#include "binding/launch/launch.h"

/* Bits are all that is copied, so an unsigned view serves for every dtype. */
static PyArray_Descr *unsigned_descriptor(Invocation *invocation, DType dtype, bool is_swapped) {
    static const int TYPES[] = {
        [1] = NPY_UINT8, [2] = NPY_UINT16, [4] = NPY_UINT32, [8] = NPY_UINT64};
    PyObject *native =
        hold(invocation, (PyObject *)PyArray_DescrFromType(TYPES[dtype_bytes(dtype)]));
    PyObject *chosen =
        is_swapped ? hold(invocation,
                          (PyObject *)PyArray_DescrNewByteorder((PyArray_Descr *)native, NPY_SWAP))
                   : native;
    return (PyArray_Descr *)Py_NewRef(chosen);
}

static PyArrayObject *view_of(Invocation *invocation, const Array *array, bool is_swapped) {
    npy_intp extents[MAX_RANK], strides[MAX_RANK];
    for (int axis = 0; axis < array->rank; axis++) {
        extents[axis] = array->extents[axis];
        strides[axis] = array->strides[axis];
    }
    PyArray_Descr *descriptor = unsigned_descriptor(invocation, array->dtype, is_swapped);
    return (PyArrayObject *)hold(
        invocation, PyArray_NewFromDescr(&PyArray_Type, descriptor, array->rank, extents, strides,
                                         array->address, NPY_ARRAY_WRITEABLE, NULL));
}

static bool is_same_view(PyArrayObject *left, PyArrayObject *right) {
    int rank = PyArray_NDIM(left);
    return PyArray_DATA(left) == PyArray_DATA(right) && rank == PyArray_NDIM(right) &&
           PyArray_EquivArrTypes(left, right) && PyArray_SAMESHAPE(left, right) &&
           PyArray_CompareLists(PyArray_STRIDES(left), PyArray_STRIDES(right), rank);
}

/* An array that is passed twice gets one copy, so that the kernel sees its own writes. */
static PyArrayObject *copy_of(Invocation *invocation, PyArrayObject *original, DType dtype) {
    for (int position = 0; position < invocation->imports.repairs.count; position++)
        if (is_same_view(original, invocation->imports.repairs.items[position].original))
            return invocation->imports.repairs.items[position].copy;
    return (PyArrayObject *)hold(
        invocation, PyArray_FromArray(original, unsigned_descriptor(invocation, dtype, false),
                                      NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY));
}

void repair_raw_array(Invocation *invocation, Array *array, bool is_swapped) {
    Context *context = &invocation->call.context;
    Repair repair = {.before = *array, .position = (int)(array - invocation->call.arrays.items)};
    repair.before.dtype = DTYPE_UINT8; /* as its strides count bytes */
    array_find_span(context, &repair.before);
    if (repair.before.low != repair.before.high)
        repair.before.high += (uintptr_t)dtype_bytes(array->dtype) - 1;
    repair.original = view_of(invocation, array, is_swapped);
    repair.copy = copy_of(invocation, repair.original, array->dtype);
    LIST_APPEND(context, &invocation->imports.repairs, repair);
    array->address = PyArray_DATA(repair.copy);
    array_set_contiguous_strides(array);
}

void repair_array(Invocation *invocation, Array *array) {
    array_find_span(&invocation->call.context, array); /* so that the next line cannot overflow */
    array_strides_in_bytes(array, array->strides);
    repair_raw_array(invocation, array, false);
}

void align_array(Invocation *invocation, Array *array) {
    const LaunchRequest *request = invocation->request;
    Imports *imports = &invocation->imports;
    const Device *device =
        request->device ? request->device : device_for_host_arrays(&invocation->call.context);
    if (request->kernel && device->kind == DEVICE_CPU && !imports->copies_misaligned)
        imports->has_misaligned = true;
    else
        repair_array(invocation, array);
}

static bool can_stay_in_place(const Invocation *invocation, const Array *array) {
    FOR_EACH_ARRAY (other, &invocation->call) {
        if (arrays_overlap(array, array_as_given(invocation, other)) &&
            may_write(invocation, other))
            return false;
    }
    return invocation->call.device->kind == DEVICE_CPU;
}

void check_misaligned(Invocation *invocation) {
    if (!invocation->imports.has_misaligned)
        return;
    FOR_EACH_ARRAY (array, &invocation->call) {
        if ((uintptr_t)array->address % (unsigned)dtype_bytes(array->dtype) &&
            !can_stay_in_place(invocation, array)) {
            invocation->imports.copies_misaligned = true;
            CALL_FAIL(&invocation->call, ERROR_INTERNAL, "a misaligned array needs a copy");
        }
    }
}

static const Repair *repair_of(const Invocation *invocation, const Array *array) {
    for (int position = 0; position < invocation->imports.repairs.count; position++)
        if (invocation->imports.repairs.items[position].position ==
            array - invocation->call.arrays.items)
            return &invocation->imports.repairs.items[position];
    return NULL;
}

const Array *array_as_given(const Invocation *invocation, const Array *array) {
    const Repair *repair = repair_of(invocation, array);
    return repair ? &repair->before : array;
}

/* Spans alone would refuse two fields of one array of records. */
static bool share_elements(Invocation *invocation, const Repair *repair, const Array *other) {
    const Array *given = array_as_given(invocation, other);
    if (!arrays_overlap(&repair->before, given))
        return false;
    Array in_bytes = *other;
    array_strides_in_bytes(other, in_bytes.strides);
    PyArrayObject *view = given == other ? view_of(invocation, &in_bytes, false)
                                         : repair_of(invocation, other)->original;
    return hold(invocation,
                call_python("numpy", "shares_memory", "(OO)", repair->original, view)) == Py_True;
}

void check_repairs(Invocation *invocation) {
    Call *call = &invocation->call;
    for (int position = 0; position < invocation->imports.repairs.count; position++) {
        const Repair *repair = &invocation->imports.repairs.items[position];
        const Array *array = &call->arrays.items[repair->position];
        FOR_EACH_ARRAY (other, call) {
            if (other->address != array->address &&
                (may_write(invocation, array) || may_write(invocation, other)) &&
                share_elements(invocation, repair, other))
                CALL_FAIL(call, ERROR_VALUE,
                          "argument '%s' is byte-swapped or misaligned, so the call works on a "
                          "copy, and could not see that it overlaps '%s'; pass native, aligned "
                          "arrays",
                          name_string(&call->context, &array->name),
                          name_string(&call->context, &other->name));
        }
    }
}

void write_back_repairs(Invocation *invocation) {
    for (int position = 0; position < invocation->imports.repairs.count; position++) {
        const Repair *repair = &invocation->imports.repairs.items[position];
        if (may_write(invocation, &invocation->call.arrays.items[repair->position]) &&
            PyArray_CopyInto(repair->original, repair->copy) < 0)
            fail_with_python_error(&invocation->call.context);
    }
}
