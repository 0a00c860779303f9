name: graph_conv
about: Each node sums its neighbours' features, scaled by the inverse square roots of both degrees, and mixes them.
source: Kipf and Welling 2017, as in PyTorch Geometric's GCNConv, which stores the weight transposed
notes:
  - Duplicate edges add, and nothing is symmetrised. Degrees count incoming edges.
  - A node that has a self loop keeps its weight. A node of degree 0 sends nothing.
  - PyTorch Geometric 2.8 ignores `improved` when edge_weight is None; pass it ones.

dimensions:
  V: {about: nodes}
  C: {about: input channels, role: channels}
  O: {about: output channels, role: channels}
  E: {about: edges, min: 0}
inputs:
  x: {shape: "V, C"}
  edge_index:
    shape: "2, E"
    type: int
    about: sources in row 0, targets in row 1
    draw: |
      target = random_integer(V, e)
      if add_self_loops:
        # Only edge e can be a loop on node e, so no node gets two.
        is_loop = V == 1 or (e < V and random_integer(4, e) == 0)
        edge_index[0, e] = e if is_loop else (target + 1 + random_integer(max(V - 1, 1), e)) % V
        edge_index[1, e] = e if is_loop else target
      else:
        edge_index[0, e] = random_integer(V, e)
        edge_index[1, e] = target
  weight: {shape: "C, O"}
  bias: {shape: "O", optional: true}
  edge_weight:
    shape: "E"
    optional: true
    default: 1
    draw: edge_weight[e] = clamp(abs(random_position(4, e)), 0.125, 8)
attributes:
  add_self_loops: {type: bool, default: true}
  improved: {type: bool, default: false, about: added self loops weigh 2}
rules:
  one_node_has_one_loop: not add_self_loops or V > 1 or E <= 1
data_rules:
  edges_join_nodes: 0 <= edge_index[0, e] < V and 0 <= edge_index[1, e] < V
  weights_are_positive: edge_weight[e] > 0
  no_node_has_two_loops: |
    loops = zeros(V)
    loops[edge_index[0, e]] += edge_index[0, e] == edge_index[1, e]
    not add_self_loops or loops[edge_index[0, e]] < 1.5
outputs:
  y: {shape: "V, O"}

indices: {c: C, o: O, v: V, e: E}
forward: |
  s = edge_index[0, e]
  t = edge_index[1, e]
  added = zeros(V)
  if add_self_loops:
    added[v] = 1 + improved
    if s == t:
      added[t] = 0
  degree = zeros(V)
  degree[t] += edge_weight[e]
  degree[v] += added[v]
  r = zeros(V)
  r[v] = 1 / sqrt(degree[v])
  across = r[t] * edge_weight[e] * r[s]
  itself = r[v] * added[v] * r[v]
  y[t, o] += across * x[s, c] * weight[c, o]
  y[v, o] += itself * x[v, c] * weight[c, o]
  y[v, o] += bias[o]
gradients:
  x: |
    dx[s, c] += across * dy[t, o] * weight[c, o]
    dx[v, c] += itself * dy[v, o] * weight[c, o]
  weight: |
    dweight[c, o] += across * dy[t, o] * x[s, c]
    dweight[c, o] += itself * dy[v, o] * x[v, c]
  bias: dbias[o] += dy[v, o]
  edge_weight: |
    dr = zeros(V)
    dr[t] += edge_weight[e] * r[s] * dy[t, o] * x[s, c] * weight[c, o]
    dr[s] += edge_weight[e] * r[t] * dy[t, o] * x[s, c] * weight[c, o]
    dr[v] += 2 * added[v] * r[v] * dy[v, o] * x[v, c] * weight[c, o]
    dedge_weight[e] += r[t] * r[s] * dy[t, o] * x[s, c] * weight[c, o]
    dedge_weight[e] += -0.5 * r[t] * r[t] * r[t] * dr[t]

examples:
  - about: Node 1 has degree 3 + 1, so it takes 3/2 of node 0 and 1/4 of itself.
    arguments: {x: [[2], [8]], edge_index: [[0], [1]], weight: [[10]], edge_weight: [3]}
    outputs: {y: [[20], [50]]}
    grad: [[0], [1]]
    gradients: {x: [[15], [2.5]], weight: [[5]], edge_weight: [1.25]}
  - about: Without self loops, a node with no incoming edge sends nothing and gets only the bias.
    arguments: {x: [[2], [8]], edge_index: [[0], [1]], weight: [[10]], bias: [1], add_self_loops: false}
    outputs: {y: [[1], [1]]}

workloads:
  - {about: GCN on PubMed, values: {V: 19717, E: 88648, C: 500, O: 16}, given: [bias]}
  - {about: GCN on Cora, values: {V: 2708, E: 10556, C: 1433, O: 16}, given: [bias]}

laws:
  commutes_with_relabelling:
    about: Relabelling the nodes, here by reversing and rotating them, relabels the output.
    formula: |
      moved_x = zeros(V, C)
      moved_x[(1 - v) % V, c] = x[v, c]
      moved_edges = zeros(2, E)
      for end in range(2):
        moved_edges[end, e] = (1 - edge_index[end, e]) % V
      plain = graph_conv(x, edge_index, weight, bias=bias, edge_weight=edge_weight, add_self_loops=add_self_loops,
                         improved=improved)
      moved = graph_conv(moved_x, moved_edges, weight, bias=bias, edge_weight=edge_weight,
                         add_self_loops=add_self_loops, improved=improved)
      moved[(1 - v) % V, o] == plain[v, o]

frameworks:
  PyTorch Geometric:
    name: torch_geometric.nn.GCNConv
    differences:
      - It stores the weight transposed.
      - Version 2.8 ignores improved unless edge_weight is given.

figures:
  - about: Each of six nodes reads itself and its incoming edges.
    values: {V: 6, E: 6, C: 1, O: 1}
    tensors: {edge_index: [[0, 1, 4, 2, 5, 3], [1, 2, 2, 3, 3, 5]]}
