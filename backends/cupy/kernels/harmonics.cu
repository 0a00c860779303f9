// Real spherical harmonics, scaled so that summing Y(u) Y(v) over them gives the sum of (2l + 1) P_l(u . v).
#include "common.cuh"

// vectors is (3, count) and values is (bandwidth^2, count). The recurrence runs up the degrees of one order at a time.
template <typename T>
__global__ void harmonics(Index count, Tensor<const Sum<T>> vectors, Tensor<Sum<T>> values, Index bandwidth) {
    using S = Sum<T>;
    const Index column = thread_index();
    if (column >= count) return;
    const S x = *vectors.at(0, column), y = *vectors.at(1, column), z = *vectors.at(2, column);
    S cosine = 1, sine = 0, diagonal = 1;
    for (Index m = 0, row = 0; m < bandwidth; ++m) {
        if (m) {
            const S turned = cosine * x - sine * y;
            sine = sine * x + cosine * y;
            cosine = turned;
            diagonal *= sqrt(S(2 * m + 1) / S(m == 1 ? 1 : 2 * m));
        }
        S before = 0, current = diagonal;
        for (Index l = m; l < bandwidth; ++l) {
            *values.at(row++, column) = current * cosine;
            if (m) *values.at(row++, column) = current * sine;
            const S rise = sqrt(S((2 * l + 1) * (2 * l + 3)) / S((l + 1) * (l + 1) - m * m));
            const S next = rise * (z * current - sqrt(S(l * l - m * m) / S(greater(4 * l * l - 1, 1))) * before);
            before = current;
            current = next;
        }
    }
}
