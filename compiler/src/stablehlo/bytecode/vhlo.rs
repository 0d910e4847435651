//! Gives a VHLO operation the name and the attributes of the StableHLO one that it stands for.
//!
//! VHLO is StableHLO with a version in each name. It spells out every default, and has the fields of
//! a record as attributes of their own.

use super::cursor::Cursor;
use super::tables::Tables;
use crate::stablehlo::declared::Declared;
use crate::stablehlo::operations::rule;
use crate::stablehlo::tree::{Attribute, Operation, Parsed};
use crate::{DType, Scalar, Type};

/// The attributes that an operation always has, in the order of their names, up to the last that
/// means something to minxla.
#[rustfmt::skip]
fn properties(name: &str) -> Option<&'static str> {
    Some(match name {
        "cbrt_v2" | "cosine_v2" | "exp2_v1" | "exponential_minus_one_v2" | "exponential_v2"
        | "log2_v1" | "log_plus_one_v2" | "log_v2" | "logistic_v2" | "rsqrt_v2" | "sine_v2"
        | "sqrt_v2" | "tan_v2" | "tanh_v2" => "result_accuracy",
        "all_gather_v1" | "all_gather_v2" =>
            "all_gather_dim channel_id replica_groups use_global_device_ids",
        "all_reduce_v1" | "all_reduce_v2" => "channel_id replica_groups use_global_device_ids",
        "all_to_all_v1" | "all_to_all_v2" =>
            "channel_id concat_dimension replica_groups split_count split_dimension",
        "batch_norm_grad_v1" | "batch_norm_inference_v1" | "batch_norm_training_v1" =>
            "epsilon feature_index",
        "broadcast_v1" => "broadcast_sizes",
        "broadcast_in_dim_v1" | "dynamic_broadcast_in_dim_v1" => "broadcast_dimensions",
        "call_v1" => "callee",
        "cholesky_v1" => "lower",
        "collective_broadcast_v1" => "channel_id replica_groups",
        "collective_broadcast_v2" | "collective_reduce_v1" => "channel_id has_dynamic_root replica_groups",
        "collective_permute_v1" => "channel_id source_target_pairs",
        "compare_v1" => "compare_type comparison_direction",
        "composite_v1" | "composite_v2" => "composite_attributes decomposition name version",
        "concatenate_v1" | "get_dimension_size_v1" => "dimension",
        "constant_v1" => "value",
        "convolution_v1" => "batch_group_count feature_group_count input_batch_dimension \
            input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
            kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
            output_batch_dimension output_feature_dimension output_spatial_dimensions padding \
            precision_config rhs_dilation window_reversal window_strides",
        "cross-replica-sum_v1" => "replica_groups",
        "custom_call_v1" | "custom_call_v2" => "api_version backend_config call_target_name \
            called_computations has_side_effect",
        "dot_v1" => "precision_config",
        "dot_general_v1" => "lhs_batching_dimensions lhs_contracting_dimensions precision_config \
            rhs_batching_dimensions rhs_contracting_dimensions",
        "dot_general_v2" => "accumulation_type allow_imprecise_accumulation \
            lhs_batching_dimensions lhs_component_count lhs_contracting_dimensions \
            lhs_precision_type num_primitive_operations precision_config rhs_batching_dimensions \
            rhs_component_count rhs_contracting_dimensions rhs_precision_type",
        "dynamic_conv_v2" => "batch_group_count feature_group_count input_batch_dimension \
            input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
            kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
            output_batch_dimension output_feature_dimension output_spatial_dimensions \
            precision_config rhs_dilation window_reversal window_strides",
        "dynamic_gather_v1" => "collapsed_slice_dims index_vector_dim indices_are_sorted \
            offset_dims start_index_map",
        "dynamic_gather_v2" => "collapsed_slice_dims index_vector_dim indices_are_sorted \
            offset_dims operand_batching_dims start_index_map start_indices_batching_dims",
        "dynamic_slice_v1" => "slice_sizes",
        "einsum_v1" | "unary_einsum_v1" => "einsum_config",
        "fft_v1" => "fft_length fft_type",
        "func_v1" => "arg_attrs function_type res_attrs sym_name sym_visibility",
        "gather_v1" => "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
            slice_sizes start_index_map",
        "gather_v2" => "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
            operand_batching_dims slice_sizes start_index_map start_indices_batching_dims",
        "get_tuple_element_v1" => "index",
        "iota_v1" | "dynamic_iota_v1" => "iota_dimension",
        "pad_v1" => "edge_padding_high edge_padding_low interior_padding",
        "map_v1" | "reduce_v1" | "reverse_v1" => "dimensions",
        "reduce_precision_v1" => "exponent_bits mantissa_bits",
        "reduce_scatter_v1" => "channel_id replica_groups scatter_dimension use_global_device_ids",
        "reduce_window_v1" => "base_dilations padding window_dilations window_dimensions \
            window_strides",
        "rng_v1" => "rng_distribution",
        "rng_bit_generator_v1" => "rng_algorithm",
        "scatter_v1" => "index_vector_dim indices_are_sorted inserted_window_dims \
            scatter_dims_to_operand_dims unique_indices update_window_dims",
        "scatter_v2" => "index_vector_dim indices_are_sorted input_batching_dims \
            inserted_window_dims scatter_dims_to_operand_dims scatter_indices_batching_dims \
            unique_indices update_window_dims",
        "select_and_scatter_v1" => "padding window_dimensions window_strides",
        "slice_v1" => "limit_indices start_indices strides",
        "sort_v1" => "dimension is_stable",
        "torch_index_select_v1" => "batch_dims dim",
        "transpose_v1" => "permutation",
        "triangular_solve_v1" => "left_side lower transpose_a unit_diagonal",
        _ => return None,
    })
}

/// `operation` is the VHLO one called `name`. It stays that if minxla has only other versions of it.
pub(super) fn translate(
    tables: &Tables,
    operation: &mut Operation,
    name: &str,
    mut own: Option<Cursor>,
) -> Parsed<()> {
    let (stem, version) = name.rsplit_once("_v").unwrap_or((name, ""));
    let is_structure = matches!(stem, "func" | "call" | "return");
    let plain = format!("{}.{stem}", if is_structure { "func" } else { "stablehlo" });
    match (properties(name), &mut own) {
        (Some(names), Some(cursor)) => {
            for name in names.split_whitespace() {
                let value = tables.attribute(cursor, 0)?;
                let keeps_shape =
                    matches!(name, "value" | "replica_groups" | "source_target_pairs");
                let value = if keeps_shape { value } else { spelt_out(value) };
                operation.attributes.push((name.into(), value));
            }
        }
        (None, None) if version == "1" => {}
        _ if rule(&plain).is_none()
            && !is_structure
            && !matches!(stem, "composite" | "custom_call") => {}
        _ => return Ok(()),
    }
    operation.name = plain;
    if stem == "dot_general" {
        operation.attributes.extend(algorithm(operation).map(|it| ("algorithm".into(), it)));
    }
    Ok(())
}

/// An array with a number or two for each axis, as a list.
fn spelt_out(attribute: Attribute) -> Attribute {
    let Attribute::Dense(elements, Declared::Array(ty)) = &attribute else { return attribute };
    let (Attribute::Bytes(bytes), size) = (&**elements, ty.dtype.bytes()) else { return attribute };
    if ty.len() > 2 * Type::MAX_RANK {
        return attribute;
    }
    let element = |at: usize| {
        let scalar = match ty.dtype {
            DType::Bool => Scalar::from_bits(
                ty.dtype,
                (bytes.get(at / 8).or(bytes.first())? >> (at % 8) & 1).into(),
            ),
            // One element may stand for all.
            _ => {
                let own = bytes.chunks_exact(size).nth(if bytes.len() == size { 0 } else { at })?;
                Scalar::from_bytes(ty.dtype, own)
            }
        };
        Some(Attribute::Word(scalar.to_string()))
    };
    (0..ty.len()).map(element).collect::<Option<_>>().map_or(attribute.clone(), Attribute::List)
}

/// A product's algorithm, if it asks for one.
fn algorithm(operation: &Operation) -> Option<Attribute> {
    let is_given = operation.attribute("accumulation_type")?.word()? != "none";
    is_given.then(|| Attribute::Record(operation.attributes.clone()))
}
