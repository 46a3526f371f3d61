/* The compiled core: walks a tree, ranks its leaf and tests the winner's rules. core.py describes its tables. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { ADD, SUB, MUL, DIV, FLOOR_DIV, MOD, EQ, NE, LT, LE, GT, GE, MIN, MAX };
enum { FORMULAS, PARTS, WORK, OFFERS, TABLES };
enum { LOAD, ADDRESSES, OFFERED, SEARCH, SPECIAL, RECENT_SIZES, RECENT_PICKS };
enum { JUMP = -1, LEAF = -2, TERMS = 6 };
enum { MOST_REGISTERS = 2048, MOST_SIZES = 64, MOST_JUMPS = 1000, RECENT = 1 << 10, SPECIAL_BITS = 1 << 18 };

/* Doubles count exactly up to here. */
#define EXACT 9007199254740992.0
#define LARGEST_SIZE (1LL << 48)

typedef struct {
    PyObject *tables;
    /* The tables' lengths and where each starts among the addresses, then those of the entries made so far. */
    uintptr_t *addresses;
    double r[MOST_REGISTERS];
} Walk;

static void *buffer(PyObject *tables, int place) { return PyByteArray_AsString(PyTuple_GetItem(tables, place)); }

/* An entry of one of the tables, which Python makes when it is first needed. NULL on an error. */
static const double *entry(Walk *walk, int table, double place) {
    if (!(place >= 0 && place < (double)walk->addresses[table])) {
        PyErr_SetString(PyExc_IndexError, "the model refers to something that it does not have");
        return NULL;
    }
    const Py_ssize_t index = (Py_ssize_t)place;
    uintptr_t *address = walk->addresses + walk->addresses[TABLES + table] + index;
    if (!*address) {
        PyObject *made = PyObject_CallFunction(PyTuple_GetItem(walk->tables, LOAD), "in", table, index);
        if (!made) return NULL;
        *address = (uintptr_t)PyBytes_AsString(made);
        Py_DECREF(made);
    }
    return (const double *)*address;
}

/* The library's floor is a call, unless the build may assume SSE4. */
static double floored(double x) {
    const double whole = fabs(x) < EXACT ? (double)(long long)x : x;
    return whole - (whole > x);
}

/* Runs a program on the sizes, which start `r`. Returns 0 on an error, or where only Python would be exact. */
static int run(const double *program, double *r, double *result) {
    if (!program) return 0;
    const int *head = (const int *)program, inputs = head[0], constants = head[1], steps = head[2];
    const int *step = (const int *)(program + 2 + constants);
    double *next = r + inputs + constants;
    int exact = 1;
    if (inputs + constants + steps > MOST_REGISTERS) return 0;
    memcpy(r + inputs, program + 2, constants * sizeof(double));
    for (int i = 0; i < steps; i++, step += 4) {
        const double a = r[step[1]], b = r[step[2]], c = r[step[3]];
        switch (step[0]) {
        case ADD: next[i] = a + b; break;
        case SUB: next[i] = a - b; break;
        case MUL: next[i] = a * c * b; break;
        case DIV: next[i] = a / b, exact &= b != 0; break;
        case FLOOR_DIV: next[i] = floored((a + c) / b), exact &= (b != 0) & (fabs(a + c) < EXACT); break;
        case MOD: next[i] = a - floored(a / b) * b, exact &= (b != 0) & (fabs(a) < EXACT); break;
        case EQ: next[i] = a == b; break;
        case NE: next[i] = a != b; break;
        case LT: next[i] = a < b; break;
        case LE: next[i] = a <= b; break;
        case GT: next[i] = a > b; break;
        case GE: next[i] = a >= b; break;
        case MIN: next[i] = a <= b ? a : b; break;
        default: next[i] = a >= b ? a : b;
        }
    }
    *result = r[head[3]];
    return exact;
}

static int formula(Walk *walk, double place, double *result) {
    return run(entry(walk, FORMULAS, place), walk->r, result);
}

/* The sum of the terms in costs.py, each times its weight. */
static int cost(Walk *walk, double kernel, const double *w, double bytes, double *result) {
    const double *work = entry(walk, WORK, kernel);
    double blocks, steps;
    if (!work || !formula(walk, work[0], &blocks) || !formula(walk, work[1], &steps)) return 0;
    const double rounds = floored((blocks + (work[2] - 1)) / work[2]), waves = floored((blocks + (work[3] - 1)) / work[3]);
    *result = w[0] + w[1] * rounds + w[2] * (rounds * steps) + w[3] * (waves * steps) + w[4] * (blocks * steps) + w[5] * bytes;
    return fabs(blocks) < EXACT / 2;
}

/* A part is seldom in the cache, and a walk would wait for its splits one after another. */
static const double *prefetched(const double *part) {
#ifdef __GNUC__
    for (uintptr_t byte = 0; byte < 1024; byte += 64) __builtin_prefetch((const void *)((uintptr_t)part + byte));
#endif
    return part;
}

/* Finds the best kernel of the problem's leaf. */
static int best_kernel(Walk *walk, double *best) {
    const double *part = entry(walk, PARTS, 0), *node = part;
    double value, bytes, least = INFINITY;
    for (int jumps = 0; node && node[0] != LEAF;) {
        if (node[0] == JUMP) node = part = ++jumps < MOST_JUMPS ? prefetched(entry(walk, PARTS, node[1])) : NULL;
        else if (!formula(walk, node[0], &value)) return 0;
        else node = part + (Py_ssize_t)(value <= node[1] ? node[2] : node[3]);
    }
    if (!node) return 0;
    const int count = (int)node[1];
    *best = node[3];
    if (count == 1) return 1;
    if (!formula(walk, node[2], &bytes)) return 0;
    node += 3;
    for (int i = 0; i < count; i++, node += 1 + TERMS) {
        if (!cost(walk, node[0], node + 1, bytes, &value)) return 0;
        if (value < least) least = value, *best = node[0];
    }
    return 1;
}

/* A borrowed reference to the pick, or NULL if the slower search must answer. */
static PyObject *favourite_of(PyObject *tables, const long long *sizes, Py_ssize_t count) {
    Walk walk;
    double kernel, allowed, inside, within_reach;
    const double *offer;
    walk.tables = tables, walk.addresses = buffer(tables, ADDRESSES);
    for (Py_ssize_t i = 0; i < count; i++) walk.r[i] = (double)sizes[i];
    if (!best_kernel(&walk, &kernel) || !(offer = entry(&walk, OFFERS, kernel))) return NULL;
    if (!run(offer + 2, walk.r, &allowed) || !allowed || !formula(&walk, offer[0], &inside)) return NULL;
    if (!inside && !(formula(&walk, offer[1], &within_reach) && within_reach)) return NULL;
    return PyList_GetItem(PyTuple_GetItem(tables, OFFERED), 2 * (Py_ssize_t)kernel + !inside);
}

/* Reads sizes, and returns a hash of them. That is 0 unless all are plain ints within the limits. */
static uint64_t read_sizes(PyObject *const *given, Py_ssize_t count, long long *sizes) {
    uint64_t hash = 0;
    int overflow;
    if (count < 1 || count > MOST_SIZES) return 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyLong_CheckExact(given[i])) return 0;
        sizes[i] = PyLong_AsLongLongAndOverflow(given[i], &overflow);
        if (sizes[i] < 1 || sizes[i] > LARGEST_SIZE) return 0;
        hash = (hash ^ (hash >> 29) ^ (uint64_t)sizes[i]) * 0x9E3779B97F4A7C15u;
    }
    return hash >> 32 | 1ULL << 32;
}

/* favourite(tables, *sizes): the pick, or None if the slower search must answer. */
static PyObject *favourite(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    long long sizes[MOST_SIZES];
    (void)module;
    PyObject *pick = read_sizes(arguments + 1, count - 1, sizes) ? favourite_of(arguments[0], sizes, count - 1) : NULL;
    return PyErr_Occurred() ? NULL : Py_NewRef(pick ? pick : Py_None);
}

/* mark(tables, *sizes): from now on, `answer` leaves this problem to the search. */
static PyObject *mark(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    long long sizes[MOST_SIZES];
    const uint64_t bit = read_sizes(arguments + 1, count - 1, sizes) % SPECIAL_BITS;
    (void)module;
    ((unsigned char *)buffer(arguments[0], SPECIAL))[bit / 8] |= 1 << bit % 8;
    Py_RETURN_NONE;
}

/* answer(tables, *sizes): a recent pick, the favourite, or what the search finds. None for unsound sizes. */
static PyObject *answer(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    long long sizes[MOST_SIZES];
    PyObject *tables = arguments[0], *pick = NULL;
    const uint64_t hash = read_sizes(++arguments, --count, sizes), bit = hash % SPECIAL_BITS, slot = hash % RECENT;
    (void)module;
    PyObject *store = PyTuple_GetItem(tables, RECENT_SIZES), *picks = PyTuple_GetItem(tables, RECENT_PICKS);
    if (!hash || PyByteArray_Size(store) != RECENT * count * (Py_ssize_t)sizeof *sizes) Py_RETURN_NONE;
    long long *recent = (long long *)PyByteArray_AsString(store) + slot * count;
    if (!memcmp(recent, sizes, count * sizeof *sizes)) return Py_NewRef(PyList_GetItem(picks, slot));
    if (!(((unsigned char *)buffer(tables, SPECIAL))[bit / 8] >> bit % 8 & 1)) pick = Py_XNewRef(favourite_of(tables, sizes, count));
    if (!pick && !PyErr_Occurred()) {
        PyObject *given = PyTuple_New(count);
        for (Py_ssize_t i = 0; given && i < count; i++) PyTuple_SetItem(given, i, Py_NewRef(arguments[i]));
        pick = given ? PyObject_CallObject(PyTuple_GetItem(tables, SEARCH), given) : NULL;
        Py_XDECREF(given);
    }
    if (!pick) return NULL;
    /* No Python code runs between these two, so no other thread sees one without the other. */
    memcpy(recent, sizes, count * sizeof *sizes);
    PyList_SetItem(picks, slot, Py_NewRef(pick));
    return pick;
}

/* estimates(program, rows, *sizes): a list with each row's time, or None where only Python would be exact. */
static PyObject *estimates(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    long long sizes[MOST_SIZES];
    double r[MOST_REGISTERS], cubes;
    (void)module;
    if (!read_sizes(arguments + 2, count -= 2, sizes)) Py_RETURN_NONE;
    const double *program = (const double *)PyBytes_AsString(arguments[0]);
    const double *row = (const double *)PyBytes_AsString(arguments[1]);
    const Py_ssize_t traits = *(const int *)program - count;
    if (traits < 0 || traits > MOST_SIZES) Py_RETURN_NONE;
    const Py_ssize_t rows = PyBytes_Size(arguments[1]) / (Py_ssize_t)sizeof *row / (traits + 2);
    PyObject *times = PyList_New(rows);
    for (Py_ssize_t i = 0; i < count; i++) r[i] = (double)sizes[i];
    for (Py_ssize_t i = 0; times && i < rows; i++, row += traits + 2) {
        memcpy(r + count, row, traits * sizeof *row);
        PyObject *time = run(program, r, &cubes) ? PyFloat_FromDouble((row[traits] + pow(cubes, 1.0 / 3)) * row[traits + 1]) : NULL;
        if (!time) {
            Py_DECREF(times);
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
        }
        PyList_SetItem(times, i, time);
    }
    return times;
}

#define FAST(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}
static PyMethodDef methods[] = {FAST(favourite), FAST(mark), FAST(answer), FAST(estimates), {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods, NULL, NULL, NULL, NULL};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
