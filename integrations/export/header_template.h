/* Written by tilepick for $title. C99 or C++, with no dependencies.
 *
 * ${prefix}_select returns the name of the fastest kernel that can run a problem, or NULL if none can.
 * ${prefix}_select_config returns its settings, and ${prefix}_select_index its place in ${prefix}_configs, or -1.
 * They keep no state, so any thread may call them.
 */
#if defined(${guard}) && ${guard} + 0 != $identity
#error "another of tilepick's headers has the prefix ${prefix}; export each with a --prefix of its own"
#endif
#ifndef ${guard}
#define ${guard} $identity

#include <stddef.h>
#include <stdint.h>

/* Each kernel's case in ${prefix}_allows_. */
static const int32_t ${prefix}_rules_[] = {
$rule_sets
};

/* A negative child, -1 - i, is leaf i. */
static const struct ${prefix}_node_ { double threshold; int32_t formula, low, high; } ${prefix}_nodes_[] = {
$nodes
};

/* Where a leaf's kernels start among the rankings, and their weights; -1 if they are best first as they are. */
static const int32_t ${prefix}_leaves_[][2] = {
$leaves
};

/* Weights of cost terms: for each of the first $costed kernels on any problem, and then the leaves' own. */
static const double ${prefix}_weights_[][$term_count] = {
$weights
};

/* For those kernels, the formulas of their blocks and steps, and the units and slots that they can fill. */
static const int32_t ${prefix}_work_[][4] = {
$work
};

/* Rankings, each ended by -1. Leaves and measured problems point into it. */
static const int32_t ${prefix}_rankings_[] = {
$rankings
};

/* Where each hash bucket starts among the measured problems. */
static const int32_t ${prefix}_buckets_[] = {
$buckets
};

/* Sizes, then where the ranking starts. */
static const int64_t ${prefix}_measured_[][$size_count + 1] = {
$measured
};

static inline double ${prefix}_floor_(double x) {
    double whole = x > 9e15 || x < -9e15 ? x : (double)(int64_t)x;
    return whole > x ? whole - 1 : whole;
}

static inline double ${prefix}_mod_(double x, double y) { return x - ${prefix}_floor_(x / y) * y; }

static inline double ${prefix}_min_(double x, double y) { return x <= y ? x : y; }

static inline double ${prefix}_max_(double x, double y) { return x >= y ? x : y; }

static inline double ${prefix}_formula_(int32_t formula, const double *s) {
    (void)s;
    switch (formula) {
$formulas
    default: return 0;
    }
}

static inline int ${prefix}_allows_(int32_t kernel, const double *s) {
    (void)s;
    switch (${prefix}_rules_[kernel]) {
$rules
    default: return 0;
    }
}

static inline double ${prefix}_cost_(int32_t kernel, const double *w, double bytes, const double *sizes) {
    const int32_t *work = ${prefix}_work_[kernel];
    double s[5];
    s[0] = ${prefix}_formula_(work[0], sizes);
    s[1] = ${prefix}_formula_(work[1], sizes);
    s[2] = bytes;
    s[3] = work[2];
    s[4] = work[3];
    return $cost;
}

/* The functions below return a kernel, or -1 for none. */
static inline int32_t ${prefix}_first_allowed_(const int32_t *ranking, const double *s) {
    while (*ranking >= 0 && !${prefix}_allows_(*ranking, s)) ranking++;
    return *ranking;
}

/* The best of a leaf's kernels and its cost, or the best of those that can run. */
static inline int32_t ${prefix}_leaf_best_(const int32_t *leaf, int only_allowed, double *least, const double *s) {
    const int32_t *kernels = ${prefix}_rankings_ + leaf[0];
    int32_t i, best = -1;
    double bytes;
    *least = 1;
    if (leaf[1] < 0) return only_allowed && !${prefix}_allows_(*kernels, s) ? -1 : *kernels;
    bytes = ${prefix}_formula_($bytes, s);
    for (i = 0; kernels[i] >= 0; i++) {
        const double cost = ${prefix}_cost_(kernels[i], ${prefix}_weights_[leaf[1] + i], bytes, s);
        if ((best < 0 || cost < *least) && (!only_allowed || ${prefix}_allows_(kernels[i], s))) {
            best = kernels[i];
            *least = cost;
        }
    }
    return best;
}

/* The cheapest of all that can run. The leaf's kernels have a discount. */
static inline int32_t ${prefix}_cheapest_(const int32_t *leaf, const double *s) {
    double first_cost, least, bytes = ${prefix}_formula_($bytes, s);
    const int32_t first = ${prefix}_leaf_best_(leaf, 0, &first_cost, s);
    int32_t kernel, best = ${prefix}_leaf_best_(leaf, 1, &least, s);
    if (first >= $costed) best = -1;
    else least *= $trust * ${prefix}_cost_(first, ${prefix}_weights_[first], bytes, s) / (first_cost != 0 ? first_cost : 1);
    for (kernel = 0; kernel < $costed; kernel++) {
        double cost;
        if (!${prefix}_allows_(kernel, s)) continue;
        cost = ${prefix}_cost_(kernel, ${prefix}_weights_[kernel], bytes, s);
        if (best < 0 || cost < least) {
            best = kernel;
            least = cost;
        }
    }
    return best;
}

static inline int32_t ${prefix}_index_(const int64_t *sizes) {
    double s[$size_count];
    const int32_t *bucket, *leaf;
    int32_t i, place, kernel, node = $root;
    uint64_t hash = 0;
    for (i = 0; i < $size_count; i++) {
        if (sizes[i] < 1 || sizes[i] > INT64_C($largest_size)) return -1;
        s[i] = (double)sizes[i];
        hash = hash * $hash_factor + (uint64_t)sizes[i];
    }
    bucket = &${prefix}_buckets_[hash % $bucket_count];
    for (place = bucket[0]; place < bucket[1]; place++) {
        const int64_t *row = ${prefix}_measured_[place];
        for (i = 0; i < $size_count && row[i] == sizes[i]; i++) {}
        if (i == $size_count && (kernel = ${prefix}_first_allowed_(${prefix}_rankings_ + row[i], s)) >= 0)
            return kernel;
    }
    while (node >= 0) {
        const struct ${prefix}_node_ *at = &${prefix}_nodes_[node];
        node = ${prefix}_formula_(at->formula, s) <= at->threshold ? at->low : at->high;
    }
    leaf = ${prefix}_leaves_[-1 - node];
    kernel = -1;
    if (${prefix}_rankings_[leaf[0]] >= $costed || $reached) {
        double cost;
        if (leaf[1] < 0) kernel = ${prefix}_first_allowed_(${prefix}_rankings_ + leaf[0], s);
        else if (!${prefix}_allows_(kernel = ${prefix}_leaf_best_(leaf, 0, &cost, s), s)) kernel = -1;
    }
    if (kernel < 0 && $costed > 0 && ${prefix}_rankings_[leaf[0]] >= 0) kernel = ${prefix}_cheapest_(leaf, s);
    return kernel >= 0 ? kernel : ${prefix}_first_allowed_(${prefix}_rankings_ + $last_resort, s);
}

$interface
#endif
