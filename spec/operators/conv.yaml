name: conv
about: Convolution as deep learning means it, a cross-correlation with no flip of the kernel.
source: PyTorch
ranks: [1, 2, 3]

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  O: {about: output channels, role: channels}
  L: {about: input size, per_axis: true}
  K: {about: kernel size, role: kernel, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  weight: {shape: "O, Ci, *K"}
  bias: {shape: "O", optional: true}
attributes:
  stride: {type: int, per_axis: true, default: 1}
  padding: {type: int, per_axis: true, min: 0, default: 0, about: added before each axis}
  padding_end: {type: int, per_axis: true, min: 0, default: padding, about: added after each axis}
  dilation: {type: int, per_axis: true, default: 1}
  groups: {type: int, default: 1}
  padding_mode: {type: enum, values: [zeros, reflect, replicate, circular], default: zeros}
sizes:
  Ci: C // groups
  Co: O // groups
  M: (L + padding + padding_end - dilation * (K - 1) - 1) // stride + 1
rules:
  groups_divide_inputs: C % groups == 0
  groups_divide_outputs: O % groups == 0
  output_not_empty: M >= 1
  reflects_once: padding_mode != "reflect" or max(padding, padding_end) <= L - 1
  wraps_once: padding_mode != "circular" or max(padding, padding_end) <= L
outputs:
  y: {shape: "N, O, *M"}

indices: {n: N, g: groups, o: Co, c: Ci, k: K, i: M}
forward: |
  at = pad_index(i * stride - padding + k * dilation, L, padding_mode)
  y[n, g*Co + o, *i] += x[n, g*Ci + c, *at] * weight[g*Co + o, c, *k]
  y[n, g*Co + o, *i] += bias[g*Co + o]
gradients:
  x: dx[n, g*Ci + c, *at] += dy[n, g*Co + o, *i] * weight[g*Co + o, c, *k]
  weight: dweight[g*Co + o, c, *k] += dy[n, g*Co + o, *i] * x[n, g*Ci + c, *at]
  bias: dbias[g*Co + o] += dy[n, g*Co + o, *i]

examples:
  - about: The kernel is not flipped.
    rank: 1
    arguments: {x: [[[1, 2, 3]]], weight: [[[1, 10]]], bias: [100]}
    outputs: {y: [[[121, 132]]]}
    grad: [[[1, 2]]]
    gradients: {x: [[[1, 12, 20]]], weight: [[[5, 8]]], bias: [3]}
  - about: Reflection does not repeat the edge.
    rank: 1
    arguments: {x: [[[1, 2, 3]]], weight: [[[1]]], padding: 2, padding_end: 1, padding_mode: reflect}
    outputs: {y: [[[3, 2, 1, 2, 3, 2]]]}
  - about: Circular padding wraps around.
    rank: 1
    arguments: {x: [[[1, 2, 3]]], weight: [[[1]]], padding: 1, padding_mode: circular}
    outputs: {y: [[[3, 1, 2, 3, 1]]]}
  - about: Dilation spreads the taps, here to the four corners.
    rank: 2
    arguments: {x: [[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]], weight: [[[[1, 10], [100, 1000]]]], dilation: 2}
    outputs: {y: [[[[9731]]]]}
  - about: A window that lies wholly in the padding gives the bias.
    rank: 2
    arguments: {x: [[[[7], [8]]]], weight: [[[[3]]]], bias: [5], stride: 2, padding: [0, 1], dilation: [1, 3]}
    outputs: {y: [[[[5, 5]]]]}
  - about: Each group sees only its own channels.
    rank: 3
    arguments: {x: [[[[[1]], [[2]]], [[[3]], [[4]]]]], weight: [[[[[1]], [[10]]]], [[[[2]], [[20]]]]], groups: 2}
    outputs: {y: [[[[[21]]], [[[86]]]]]}

workloads:
  - {about: wav2vec 2.0 feature encoder, rank: 1, values: {N: 1, C: 512, O: 512, L: 800, K: 3, stride: 2}}
  - {about: ResNet-50 3x3 at 28x28, rank: 2, values: {N: 4, C: 128, O: 128, L: 28, K: 3, padding: 1}}
  - {about: 3D U-Net block, rank: 3, values: {N: 1, C: 32, O: 32, L: 24, K: 3, padding: 1}, given: [bias]}
  - {about: Whisper encoder stem, rank: 1, values: {N: 1, C: 80, O: 384, L: 3000, K: 3, padding: 1}, given: [bias]}
  - {about: Conformer depthwise, rank: 1, values: {N: 8, C: 256, O: 256, L: 400, K: 31, padding: 15, groups: 256}}
  - {about: HiFi-GAN dilated block, rank: 1, values: {N: 1, C: 64, O: 64, L: 8192, K: 7, padding: 9, dilation: 3}}
  - {about: Pointwise projection, rank: 1, values: {N: 8, C: 256, O: 512, L: 400, K: 1}, given: [bias]}
  - {about: ResNet stem, rank: 2, values: {N: 4, C: 3, O: 64, L: 224, K: 7, stride: 2, padding: 3}}
  - {about: ResNet-50 1x1, rank: 2, values: {N: 4, C: 64, O: 256, L: 56, K: 1}}
  - {about: ResNet shortcut, rank: 2, values: {N: 4, C: 64, O: 128, L: 56, K: 1, stride: 2}}
  - {about: MobileNetV2 depthwise, rank: 2, values: {N: 4, C: 96, O: 96, L: 112, K: 3, stride: 2, padding: 1, groups: 96}}
  - {about: ConvNeXt depthwise, rank: 2, values: {N: 4, C: 96, O: 96, L: 56, K: 7, padding: 3, groups: 96}, given: [bias]}
  - {about: ResNeXt grouped, rank: 2, values: {N: 4, C: 128, O: 128, L: 56, K: 3, padding: 1, groups: 32}}
  - {about: Dilated ResNet, rank: 2, values: {N: 2, C: 64, O: 64, L: 56, K: 3, padding: 2, dilation: 2}}
  - {about: ViT-Ti patches, rank: 2, values: {N: 4, C: 3, O: 192, L: 224, K: 16, stride: 16}, given: [bias]}
  - {about: R(2+1)D temporal, rank: 3, values: {N: 1, C: 45, O: 64, L: [8, 56, 56], K: [3, 1, 1], padding: [1, 0, 0]}}
  - {about: X3D depthwise, rank: 3, values: {N: 1, C: 54, O: 54, L: [8, 40, 40], K: 3, padding: 1, groups: 54}}
  - {about: V-Net downsampling, rank: 3, values: {N: 1, C: 16, O: 32, L: 32, K: 2, stride: 2}, given: [bias]}

laws:
  dilation_fills_the_kernel_with_zeros:
    about: A dilated convolution equals a plain one whose kernel has zeros between the taps.
    formula: |
      spread = zeros(O, Ci, *(dilation * (K - 1) + 1))
      spread[g*Co + o, c, *(k * dilation)] = weight[g*Co + o, c, *k]
      dilated = conv(x, weight, stride=stride, padding=padding, padding_end=padding_end, dilation=dilation,
                     groups=groups, padding_mode=padding_mode)
      plain = conv(x, spread, stride=stride, padding=padding, padding_end=padding_end,
                   groups=groups, padding_mode=padding_mode)
      dilated == plain
  groups_stand_side_by_side:
    about: A grouped convolution equals its first group beside the rest.
    when: groups > 1 and padding_end == padding
    formula: |
      first_x = zeros(N, Ci, *L)
      other_x = zeros(N, C - Ci, *L)
      for j in range(L):
        first_x[n, c, *j] = x[n, c, *j]
        other_x[n, (g - 1)*Ci + c, *j] = x[n, g*Ci + c, *j]
      first_weight = zeros(Co, Ci, *K)
      other_weight = zeros(O - Co, Ci, *K)
      first_weight[o, c, *k] = weight[o, c, *k]
      other_weight[(g - 1)*Co + o, c, *k] = weight[g*Co + o, c, *k]
      whole = conv(x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)
      first = conv(first_x, first_weight, stride=stride, padding=padding, dilation=dilation)
      rest = conv(other_x, other_weight, stride=stride, padding=padding, dilation=dilation, groups=groups - 1)
      whole[n, g*Co + o, *i] == (first[n, o, *i] if g == 0 else rest[n, (g - 1)*Co + o, *i])

frameworks:
  PyTorch:
    name: torch.nn.functional.conv2d
    differences:
      - Padding is the same at both ends, and always zeros.
      - torch.nn.Conv2d pads first for the other modes.
  ONNX:
    name: Conv
    differences:
      - pads lists all the starts, then all the ends.
      - Other padding modes need a Pad node.
  JAX:
    name: jax.lax.conv_general_dilated
    differences:
      - It has no bias and pads with zeros.
      - dilation is rhs_dilation, and groups is feature_group_count.

figures:
  - about: A 3x3 kernel.
    values: {N: 1, C: 1, O: 1, L: 5, K: 3}
  - about: Padding 1.
    values: {N: 1, C: 1, O: 1, L: 4, K: 3, padding: 1}
  - about: Padding 1 and stride 2.
    values: {N: 1, C: 1, O: 1, L: 5, K: 3, padding: 1, stride: 2}
  - about: Dilation 2.
    values: {N: 1, C: 1, O: 1, L: 7, K: 3, dilation: 2}
