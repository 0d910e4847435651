// What producers other than JAX write. Each result is given beside its operation.
func.func @main(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<1x1x1xf32>, tensor<3xi1>) {
  %v = arith.constant dense<[2.0, 4.0]> : tensor<2xf32>
  %w = sdy.constant {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}]>]>} dense<10.0> : tensor<2xf32>
  // [8, 6, 12, 14], [2, 3] and [1, 1]
  %n:3 = "stablehlo.batch_norm_training"(%x, %v, %w) <{epsilon = 0.0 : f32, feature_index = 1 : i64}> : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  // [3, 4, 7, 8]
  %sum = chlo.broadcast_add %x, %v {broadcast_dimensions = array<i64: 0>} : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  // [10, 22]
  %dot = mhlo.dot %x, %v, precision = [DEFAULT, DEFAULT] : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
  // [10, 14, 14, 20]
  %gram = stablehlo.einsum %x, %x, config = "ki,kj->ij" : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  // [2, 4, 2, 4]
  %rows = stablehlo.broadcast %v, sizes = [2] : (tensor<2xf32>) -> tensor<2x2xf32>
  // [2, 3]
  %at = mhlo.constant dense<[1, 0]> : tensor<2xi32>
  %picked = "stablehlo.torch_index_select"(%x, %at) {dim = 1 : i64, batch_dims = 1 : i64} : (tensor<2x2xf32>, tensor<2xi32>) -> tensor<2xf32>
  // [-1, -2, 1, 0]
  %inner = stablehlo.tuple %rows : tuple<tensor<2x2xf32>>
  %pair = stablehlo.tuple %x, %inner : tuple<tensor<2x2xf32>, tuple<tensor<2x2xf32>>>
  %less = call @difference(%pair) : (tuple<tensor<2x2xf32>, tuple<tensor<2x2xf32>>>) -> tensor<2x2xf32>
  // Along each row from its end, with carries of [2, 4]: [6, 4, 60, 16]
  %s:2 = chlo.scan(%x) inits(%v) dimension=1 attributes {is_reverse = true} {
  ^bb0(%a: tensor<2xf32>, %c: tensor<2xf32>):
    %p = stablehlo.multiply %a, %c : tensor<2xf32>
    %next = stablehlo.add %p, %a : tensor<2xf32>
    %old = stablehlo.subtract %next, %a : tensor<2xf32>
    stablehlo.return %old, %next : tensor<2xf32>, tensor<2xf32>
  } : (tensor<2x2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>)
  // The first row has the first matrix, and the second the other: [1, 2, 4, 3]
  %experts = stablehlo.constant dense<[[[1.0, 0.0], [0.0, 1.0]], [[0.0, 1.0], [1.0, 0.0]]]> : tensor<2x2x2xf32>
  %sizes = stablehlo.constant dense<1> : tensor<2xi64>
  %routed = "chlo.ragged_dot"(%x, %experts, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
    lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1],
    lhs_ragged_dimensions = [0], rhs_group_dimensions = [0],
  >} : (tensor<2x2xf32>, tensor<2x2x2xf32>, tensor<2xi64>) -> tensor<2x2xf32>
  // [1, 2, 3, 4]
  sdy.sharding_group %x group_id=0 : tensor<2x2xf32>
  %held = sdy.propagation_barrier %x allowed_direction=BACKWARD : tensor<2x2xf32>
  %named = sdy.named_computation<"f">(%held) in_shardings=[<@mesh, [{}, {}]>] (%y: tensor<2x2xf32>) {
    %whole = sdy.all_gather [{"a"}, {}] %y out_sharding=<@mesh, [{}, {}]> : tensor<2x2xf32>
    sdy.return %whole : tensor<2x2xf32>
  } : (tensor<2x2xf32>) -> tensor<2x2xf32>
  // [30]
  %image = stablehlo.reshape %x : (tensor<2x2xf32>) -> tensor<1x2x2xf32>
  %conv = "mhlo.convolution"(%image, %image) {batch_group_count = 1 : i64, feature_group_count = 1 : i64,
    dimension_numbers = #mhlo.conv<raw input_feature_dimension = 2, input_spatial_dimensions = [1],
      kernel_input_feature_dimension = 2, kernel_spatial_dimensions = [1],
      output_feature_dimension = 2, output_spatial_dimensions = [1]>
  } : (tensor<1x2x2xf32>, tensor<1x2x2xf32>) -> tensor<1x1x1xf32>
  // [0, 1, 0]
  %edges = stablehlo.constant dense<[0x7F800000, 0xFF800000, 0x7FC00000]> : tensor<3xf32>
  %low = chlo.is_neg_inf %edges : tensor<3xf32> -> tensor<3xi1>
  return %n#0, %n#1, %n#2, %sum, %dot, %gram, %rows, %picked, %less, %s#0, %routed, %named, %conv, %low : tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<1x1x1xf32>, tensor<3xi1>
}

func.func private @difference(%t: tuple<tensor<2x2xf32>, tuple<tensor<2x2xf32>>>) -> tensor<2x2xf32> {
  %a = stablehlo.get_tuple_element %t[0] : (tuple<tensor<2x2xf32>, tuple<tensor<2x2xf32>>>) -> tensor<2x2xf32>
  %rest = stablehlo.get_tuple_element %t[1] : (tuple<tensor<2x2xf32>, tuple<tensor<2x2xf32>>>) -> tuple<tensor<2x2xf32>>
  %b = "mhlo.get_tuple_element"(%rest) {index = 0 : i32} : (tuple<tensor<2x2xf32>>) -> tensor<2x2xf32>
  %y = "stablehlo.map"(%a, %b) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %r = stablehlo.subtract %p, %q : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
