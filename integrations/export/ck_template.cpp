/* Written by tilepick: C = $formula with Composable Kernel; $variant.
 *
 *     hipcc -O3 -std=c++20 --offload-arch=gfx942 -fPIC -shared -I CK/include -I CK_BUILD/include THIS.cpp
 *
 * A is m by k, B is k by n and C is m by n, all in device memory. lda, ldb and ldc count elements.$bias_note
 * The entry queues its work on the stream, and returns hipErrorNotSupported if it cannot run the arguments.
 *
 * To compile in parallel, compile this file with -c -D ${PREFIX}_PART=I for each I from 0 to $last_part, and link the objects.
 */
#include <array>
#include <cstdint>
#include <cstring>
#include <exception>

#include <hip/hip_runtime.h>

#include "ck/tensor_operation/gpu/device/impl/device_gemm_multiple_d_xdl_cshuffle_v3.hpp"
#include "ck/tensor_operation/gpu/element/element_wise_operation.hpp"

#define ${PREFIX}_HAS_BIAS $has_bias

extern "C" hipError_t ${prefix}_gemm($parameters);

struct ${prefix}_call {
    $members;
};

/* CK indexes in 32 bits, and takes it on trust that a leading dimension suits its vectors. */
static bool ${prefix}_fits(int64_t rows, int64_t columns, int64_t ld, bool row_major, int vector) {
    const int64_t lines = row_major ? rows : columns, length = row_major ? columns : rows;
    if (lines < 1 || length < 1 || lines > INT32_MAX || ld < length || ld > INT32_MAX) return false;
    return ld % vector == 0 && lines * ld <= INT32_MAX;
}

template <typename Gemm, int VectorA, int VectorB, int VectorC>
static hipError_t ${prefix}_launch(const ${prefix}_call &call, int split_k) {
    namespace ops = ck::tensor_operation::element_wise;
    constexpr bool row_major[] = {$row_major};
    if (!${prefix}_fits(call.m, call.k, call.lda, row_major[0], VectorA) ||
        !${prefix}_fits(call.k, call.n, call.ldb, row_major[1], VectorB) ||
        !${prefix}_fits(call.m, call.n, call.ldc, row_major[2], VectorC))
        return hipErrorNotSupported;
    /* Splits add into C, which CK first clears as if it were dense. */
    if (split_k > 1 && call.ldc != (row_major[2] ? call.n : call.m)) return hipErrorNotSupported;
#if ${PREFIX}_HAS_BIAS
    constexpr bool by_row = $bias_is_row_major;
    if (call.ld_bias && !${prefix}_fits(call.m, call.n, call.ld_bias, by_row, by_row ? VectorC : 1))
        return hipErrorNotSupported;
    if (split_k > 1 && call.bias == call.c) return hipErrorNotSupported;
    const std::array<const void *, 1> extras{call.bias};
    const std::array<ck::index_t, 1> extra_strides{ck::index_t(call.ld_bias)};
    /* Every split applies the epilogue, so each adds its share of the bias. */
    const ops::Bilinear epilogue{call.alpha, call.beta / float(split_k)};
#else
    const std::array<const void *, 0> extras{};
    const std::array<ck::index_t, 0> extra_strides{};
    const ops::PassThrough epilogue{};
#endif
    const auto argument = Gemm::MakeArgument(
        call.a, call.b, extras, call.c, ck::index_t(call.m), ck::index_t(call.n), ck::index_t(call.k),
        ck::index_t(call.lda), ck::index_t(call.ldb), extra_strides, ck::index_t(call.ldc), split_k,
        ops::PassThrough{}, ops::PassThrough{}, epilogue);
    if (!Gemm::IsSupportedArgument(argument)) return hipErrorNotSupported;
    try {
        Gemm::MakeInvoker().Run(argument, {call.stream});
    } catch (const std::exception &) {
        return hipErrorLaunchFailure;
    }
    return hipSuccess;
}

$instances
#if !defined(${PREFIX}_PART) || ${PREFIX}_PART == 0
$selector
hipError_t ${prefix}_gemm($parameters) {
    const ${prefix}_call call{$arguments};
$body
}
#endif
