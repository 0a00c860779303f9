name: causal_conv1d
about: A convolution over time that never reads the future. The last tap multiplies the current sample.
source: van den Oord et al. 2016, "WaveNet"
notes:
  - The input may be shorter than the state, and with K = 1 the state is empty.
  - Only y is returned; the next state is the last S samples of the state followed by x.
rank: 1

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  O: {about: output channels, role: channels}
  L: {about: time steps}
  K: {about: kernel size, role: kernel}
inputs:
  x: {shape: "N, C, L"}
  weight: {shape: "O, Ci, K"}
  bias: {shape: "O", optional: true}
  state: {shape: "N, C, S", optional: true, about: "the samples before x, oldest first"}
attributes:
  dilation: {type: int, per_axis: true, default: 1}
  groups: {type: int, default: 1}
sizes:
  Ci: C // groups
  Co: O // groups
  S: (K - 1) * dilation[0]
rules:
  groups_divide_inputs: C % groups == 0
  groups_divide_outputs: O % groups == 0
outputs:
  y: {shape: "N, O, L"}

indices: {n: N, g: groups, o: Co, c: Ci, k: K, t: L}
forward: |
  at = t + k * dilation[0]
  y[n, g*Co + o, t] += state[n, g*Ci + c, at] * weight[g*Co + o, c, k]
  y[n, g*Co + o, t] += x[n, g*Ci + c, at - S] * weight[g*Co + o, c, k]
  y[n, g*Co + o, t] += bias[g*Co + o]
gradients:
  x: dx[n, g*Ci + c, at - S] += dy[n, g*Co + o, t] * weight[g*Co + o, c, k]
  weight: |
    dweight[g*Co + o, c, k] += dy[n, g*Co + o, t] * state[n, g*Ci + c, at]
    dweight[g*Co + o, c, k] += dy[n, g*Co + o, t] * x[n, g*Ci + c, at - S]
  bias: dbias[g*Co + o] += dy[n, g*Co + o, t]
  state: dstate[n, g*Ci + c, at] += dy[n, g*Co + o, t] * weight[g*Co + o, c, k]

examples:
  - about: Without a state the past is zero.
    arguments: {x: [[[1, 2, 3]]], weight: [[[10, 1]]]}
    outputs: {y: [[[1, 12, 23]]]}
  - about: The input may be shorter than the state.
    arguments: {x: [[[3]]], weight: [[[10, 1]]], state: [[[1, 2]]], dilation: 2}
    outputs: {y: [[[13]]]}
    grad: [[[2]]]
    gradients: {x: [[[2]]], weight: [[[2, 6]]], state: [[[20, 0]]]}

workloads:
  - {about: WaveNet gated layer, values: {N: 2, C: 64, O: 128, L: 4000, K: 2, dilation: 16}, given: [bias]}
  - {about: Mamba depthwise, values: {N: 2, C: 1536, O: 1536, L: 2048, K: 4, groups: 1536}, given: [bias]}
  - {about: Mamba decoding step, values: {N: 8, C: 1536, O: 1536, L: 1, K: 4, groups: 1536}, given: [bias, state]}

laws:
  never_reads_the_future:
    about: Changing the second half of the input leaves the first half of the output alone.
    when: L >= 2
    formula: |
      changed = zeros(N, C, L)
      changed[n, g*Ci + c, t] = x[n, g*Ci + c, t] if t < L // 2 else dy[n, 0, t]
      before = causal_conv1d(x, weight, bias=bias, state=state, dilation=dilation, groups=groups)
      after = causal_conv1d(changed, weight, bias=bias, state=state, dilation=dilation, groups=groups)
      t >= L // 2 or before[n, g*Co + o, t] == after[n, g*Co + o, t]
  chunks_equal_one_pass:
    about: Two chunks, with the state carried from the first to the second, give what one pass gives.
    when: L >= 2
    formula: |
      cut = L // 2
      head = zeros(N, C, cut)
      tail = zeros(N, C, L - cut)
      head[n, g*Ci + c, t] = x[n, g*Ci + c, t]
      tail[n, g*Ci + c, t - cut] = x[n, g*Ci + c, t]
      carried = zeros(N, C, S)
      for s in range(S):
        carried[n, g*Ci + c, s] = state[n, g*Ci + c, s + cut] if s + cut < S else x[n, g*Ci + c, s + cut - S]
      whole = causal_conv1d(x, weight, bias=bias, state=state, dilation=dilation, groups=groups)
      first = causal_conv1d(head, weight, bias=bias, state=state, dilation=dilation, groups=groups)
      second = causal_conv1d(tail, weight, bias=bias, state=carried, dilation=dilation, groups=groups)
      whole[n, g*Co + o, t] == (first[n, g*Co + o, t] if t < cut else second[n, g*Co + o, t - cut])

frameworks:
  PyTorch:
    name: torch.nn.functional.conv1d
    differences:
      - Put the state, or zeros, before x.
  ONNX:
    name: CausalConvWithState
    differences:
      - It is depthwise only, may apply SiLU, and also returns the next state.
  JAX:
    name: jax.lax.conv_general_dilated
    differences:
      - Pad the start only.

figures:
  - about: Each output reads its own time and the two before.
    values: {N: 1, C: 1, O: 1, L: 7, K: 3}
  - about: Dilation 2.
    values: {N: 1, C: 1, O: 1, L: 7, K: 3, dilation: 2}
