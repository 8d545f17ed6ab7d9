// Calling Python from the functions that bridge.py writes.

#include <stddef.h>
#include <stdint.h>

// These belong to Python's stable interface. Declaring them spares us its headers.
struct PyObject;
extern "C" {
int Py_IsInitialized();
int PyGILState_Ensure();
void PyGILState_Release(int);
PyObject *Py_BuildValue(const char *, ...);
PyObject *PyBytes_FromStringAndSize(const char *, intptr_t);
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
long long PyLong_AsLongLong(PyObject *);
double PyFloat_AsDouble(PyObject *);
void Py_DecRef(PyObject *);
}

// NCCL passes this by value.
struct UniqueId { char bytes[128]; };

template <class Number> static PyObject *to_python(Number number) { return Py_BuildValue("L", (long long)number); }
static PyObject *to_python(PyObject *object) { return Py_BuildValue("O", object); }
static PyObject *to_python(UniqueId id) { return PyBytes_FromStringAndSize(id.bytes, sizeof id); }

// After an exception there is no object. CuPy looks for one when an int is -1, or all else is 0.
template <class Number> static Number from_python(PyObject *object)
{
    const Number number = object ? PyLong_AsLongLong(object) : __is_same(Number, int) ? -1 : 0;
    Py_DecRef(object);
    return number;
}
template <> float from_python(PyObject *object)
{
    const float number = object ? PyFloat_AsDouble(object) : 0;
    Py_DecRef(object);
    return number;
}
template <> PyObject *from_python(PyObject *object) { return object; }

// What the destructors get that run while Python ends.
template <class Number> static Number success() { return 0; }
template <> PyObject *success() { return Py_BuildValue(""); }

template <class Result, class... Arguments> static Result call_python(PyObject *function, Arguments... arguments)
{
    if (!Py_IsInitialized())
        return success<Result>();
    const char format[] = { '(', ((void)arguments, 'N')..., ')', 0 };
    const int state = PyGILState_Ensure();
    const Result result = from_python<Result>(PyObject_CallFunction(function, format, to_python(arguments)...));
    PyGILState_Release(state);
    return result;
}
