// Real spherical harmonics, scaled so that summing Y(u) Y(v) over them gives the sum of (2l + 1) P_l(u . v).
#include "common.cuh"

// Writes those of one direction, `stride` apart. The recurrence runs up the degrees of one order at a time.
template <typename S> __device__ void write_harmonics(S x, S y, S z, S weight, Index bandwidth, S* to, Index stride) {
    S cosine = 1, sine = 0, diagonal = weight;
    for (Index m = 0, row = 0; m < bandwidth; ++m) {
        if (m) {
            const S turned = cosine * x - sine * y;
            sine = sine * x + cosine * y;
            cosine = turned;
            diagonal *= sqrt(S(2 * m + 1) / S(m == 1 ? 1 : 2 * m));
        }
        S before = 0, current = diagonal;
        for (Index l = m; l < bandwidth; ++l) {
            to[row++ * stride] = current * cosine;
            if (m) to[row++ * stride] = current * sine;
            const S rise = sqrt(S((2 * l + 1) * (2 * l + 3)) / S((l + 1) * (l + 1) - m * m));
            const S next = rise * (z * current - sqrt(S(l * l - m * m) / S(greater(4 * l * l - 1, 1))) * before);
            before = current;
            current = next;
        }
    }
}

// vectors is (3, count) and values is (harmonic, count).
template <typename T>
__global__ void weighted_harmonics(Index count, Tensor<const Sum<T>> vectors, Tensor<const Sum<T>> weights,
                                   Tensor<Sum<T>> values, Index bandwidth) {
    const Index column = thread_index();
    if (column >= count) return;
    write_harmonics(*vectors.at(0, column), *vectors.at(1, column), *vectors.at(2, column), *weights.at(column),
                    bandwidth, values.at(0, column), values.stride[0]);
}

// points is (point, 2), colatitude first; rotations is (3, rotation, 3); and values is (harmonic, point, rotation).
template <typename T>
__global__ void rotated_harmonics(Index count, Tensor<const T> points, Tensor<const Sum<T>> rotations,
                                  Tensor<Sum<T>> values, Index bandwidth) {
    using S = Sum<T>;
    Index point = thread_index();
    if (point >= count) return;
    const Index rotation = peel(point, values.size[2]);
    const S beta = read(points.at(point, 0)), alpha = read(points.at(point, 1));
    const S direction[3] = {sin(beta) * cos(alpha), sin(beta) * sin(alpha), cos(beta)};
    S turned[3] = {};
#pragma unroll
    for (int row = 0; row < 3; ++row) {
#pragma unroll
        for (int column = 0; column < 3; ++column) turned[row] += *rotations.at(row, rotation, column) * direction[column];
    }
    write_harmonics(turned[0], turned[1], turned[2], S(1), bandwidth, values.at(0, point, rotation), values.stride[0]);
}
