// blocks: on the CPU, each block of a nested concatenation is written in place, and zeros are not.
func.func @main(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>) -> tensor<128x128xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.add %a, %b : tensor<64x64xf32>
  %top = stablehlo.concatenate %a, %sum, dim = 1 : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x128xf32>
  %bottom = stablehlo.pad %b, %zero, low = [0, 64], high = [0, 0], interior = [0, 0] : (tensor<64x64xf32>, tensor<f32>) -> tensor<64x128xf32>
  %whole = stablehlo.concatenate %top, %bottom, dim = 0 : (tensor<64x128xf32>, tensor<64x128xf32>) -> tensor<128x128xf32>
  return %whole : tensor<128x128xf32>
}

// becomes
// func.func @main(%0: tensor<64x64xf32>, %1: tensor<64x64xf32>) -> (tensor<128x128xf32>) {
//   %2 = "stablehlo.add"(%0, %1) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
//   %3 = "stablehlo.constant"() <{value = dense<0.0> : tensor<f32>}> : () -> tensor<f32>
//   %4 = "stablehlo.broadcast_in_dim"(%3) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<128x128xf32>
//   %5 = "stablehlo.constant"() <{value = dense<[0, 0]> : tensor<2xi64>}> : () -> tensor<2xi64>
//   %6 = "stablehlo.scatter"(%4, %5, %0) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 0>, unique_indices = true}> ({
//   ^bb0(%7: tensor<f32>, %8: tensor<f32>):
//     "stablehlo.return"(%8) : (tensor<f32>) -> ()
//   }) : (tensor<128x128xf32>, tensor<2xi64>, tensor<64x64xf32>) -> tensor<128x128xf32>
//   %9 = "stablehlo.constant"() <{value = dense<[0, 64]> : tensor<2xi64>}> : () -> tensor<2xi64>
//   %10 = "stablehlo.scatter"(%6, %9, %2) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 0>, unique_indices = true}> ({
//   ^bb0(%11: tensor<f32>, %12: tensor<f32>):
//     "stablehlo.return"(%12) : (tensor<f32>) -> ()
//   }) : (tensor<128x128xf32>, tensor<2xi64>, tensor<64x64xf32>) -> tensor<128x128xf32>
//   %13 = "stablehlo.constant"() <{value = dense<[64, 64]> : tensor<2xi64>}> : () -> tensor<2xi64>
//   %14 = "stablehlo.scatter"(%10, %13, %1) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 0>, unique_indices = true}> ({
//   ^bb0(%15: tensor<f32>, %16: tensor<f32>):
//     "stablehlo.return"(%16) : (tensor<f32>) -> ()
//   }) : (tensor<128x128xf32>, tensor<2xi64>, tensor<64x64xf32>) -> tensor<128x128xf32>
//   "func.return"(%14) : (tensor<128x128xf32>) -> ()
// }
