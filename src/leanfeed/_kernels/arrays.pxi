# Making an array without a call through Python, which would cost as much as a small batch does.

cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object _new_array "PyArray_NewFromDescr"(
        PyTypeObject *kind, cnp.dtype dtype, int axes, cnp.npy_intp *shape, cnp.npy_intp *strides,
        void *data, int flags, void *parent,
    )

cnp.import_array()


cdef inline object _array_at(void *data, cnp.dtype dtype, int axes, cnp.npy_intp *shape):
    # Without `data`, it has memory of its own.
    Py_INCREF(dtype)  # the new array takes a reference over
    return _new_array(&PyArray_Type, dtype, axes, shape, NULL, data, cnp.NPY_ARRAY_CARRAY if data else 0, NULL)
