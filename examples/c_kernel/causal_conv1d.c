/* A depthwise causal convolution, as in Mamba. All arrays are dense and row-major; bias and state may be null. */
#include <stddef.h>

void causal_conv1d(const float *x, const float *weight, const float *bias, const float *state, float *y,
                   ptrdiff_t batch, ptrdiff_t channels, ptrdiff_t length, ptrdiff_t taps, ptrdiff_t dilation) {
  ptrdiff_t past = (taps - 1) * dilation;
  for (ptrdiff_t row = 0; row < batch * channels; row++) {
    ptrdiff_t channel = row % channels;
    for (ptrdiff_t t = 0; t < length; t++) {
      float sum = bias ? bias[channel] : 0;
      for (ptrdiff_t k = 0; k < taps; k++) {
        ptrdiff_t at = t + k * dilation - past;
        float value = at >= 0 ? x[row * length + at] : state ? state[row * past + past + at] : 0;
        sum += weight[channel * taps + k] * value;
      }
      y[row * length + t] = sum;
    }
  }
}
