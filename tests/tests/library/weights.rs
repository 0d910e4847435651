//! Weights that are narrow or quantised, and their products.

use super::{CPU, SIM, assert_close, floats, noise};
use minxla::DType::{Bf16, F16, F32, F64};
use minxla::nn::{Dense, Embedding, Quantisation, Weight};
use minxla::{Array, Device, Precision, grad, io, tooling, tree, vmap};
use minxla_compiler::plan::{compile, compile_for_cpu};
use minxla_ptx::Target;
use minxla_tests::counted::counts;

const KINDS: [Quantisation; 2] = [Quantisation::Int8, Quantisation::Int4];

/// A matrix in each way that it can be stored.
fn encodings(outputs: usize, inputs: usize) -> Vec<Weight> {
    let matrix = noise(&[outputs, inputs], 1).to_device(&CPU);
    let floats = [F32, F16, Bf16].map(|dtype| Weight::new(matrix.astype(dtype)));
    let quantised = KINDS.map(|kind| floats[0].quantise(kind).unwrap());
    let all = Vec::from_iter(floats.into_iter().chain(quantised));
    tree::eval(&all).unwrap();
    all
}

fn exact_product(x: &Array, matrix: &Array) -> Array {
    x.astype(F64).matmul(&matrix.astype(F64))
}

#[test]
fn every_encoding_multiplies_across_the_edges_of_tiles() {
    let one_thread = Device::builder().name("cpu").threads(1).open().unwrap();
    let cases: [(&Device, [usize; 2], &[usize]); 5] = [
        (&CPU, [203, 1130], &[1, 3, 5, 17, 150]),
        (&one_thread, [64, 64], &[1, 4, 33]),
        (&CPU, [5, 7], &[0, 1, 9]),
        (&SIM, [144, 200], &[1, 40]),
        (&SIM, [131, 160], &[1]),
    ];
    for (device, [outputs, inputs], all_rows) in cases {
        for (weight, &rows) in encodings(outputs, inputs)
            .iter()
            .flat_map(|it| all_rows.iter().map(move |rows| (it, rows)))
        {
            let x = noise(&[rows, inputs], 2);
            let want = exact_product(&x, &weight.to_array().t());
            let dense = Dense::from_weights(tree::to_device(weight, device), None);
            assert_close(&dense.apply(&x), &want, 3e-6);
        }
    }
}

#[test]
fn narrow_weights_with_their_outputs_last_multiply_a_few_rows() {
    for (dtype, rows) in [(F16, 1), (Bf16, 3), (Bf16, 9)] {
        let matrix = noise(&[700, 1003], 1).astype(dtype).to_device(&CPU);
        tree::eval(&matrix).unwrap();
        let x = noise(&[rows, 700], 2);
        assert_close(&x.matmul(&matrix), &exact_product(&x, &matrix), 3e-6);
        let part = matrix.get((.., 17..900));
        assert_close(&x.matmul(&part), &exact_product(&x, &part), 3e-6);
    }
}

#[test]
fn quantising_keeps_each_element_within_its_step_at_any_scale() {
    for (kind, steps) in [(Quantisation::Int8, 250.0), (Quantisation::Int4, 7.9)] {
        for (device, scale) in [(&*CPU, 1e-12), (&*CPU, 1e12), (&*SIM, 1.0)] {
            let matrix = (noise(&[9, 70], 1).set((3, ..), 0.0) * scale).to_device(device);
            let restored = Weight::new(matrix.clone()).quantise(kind).unwrap().to_array();
            assert_close(&restored, &matrix, 1.0 / steps);
            assert_eq!(floats(&restored.get(3)), [0.0; 70]);
        }
    }
    // The first byte of a block of Q4_0 has elements 0 and 16.
    let codes = Array::full([1, 1, 16], 0x88u8).set((0, 0, 0), 0xf0);
    let row = Weight::from_codes(codes, Array::full([1, 1], 0.5f32).astype(Bf16)).to_array();
    assert_eq!(floats(&row.get((0, &Array::from_slice([3], &[0, 1, 16])))), [-4.0, 0.0, 3.5]);
}

#[test]
fn no_device_stores_a_weight_wide() {
    let size = 1024;
    for (weight, rows) in encodings(size, size).iter().flat_map(|it| [(it, 1), (it, 24)]) {
        let y = Dense::from_weights(weight.clone(), None).apply(&noise(&[rows, size], 2));
        let graph = tooling::graph_of(&y).unwrap().0;
        let on_gpu = compile(&graph, Target::HOPPER).unwrap().arena_bytes;
        let on_cpu = compile_for_cpu(&graph, 2, true).unwrap();
        assert!(on_gpu.max(on_cpu.arena_bytes) < 2 * size * size, "{weight:?} by {rows}: {on_gpu}");
        let mut stages = on_cpu.kernels.iter().flat_map(|kernel| &kernel.stages);
        assert!(
            stages.any(|it| matches!(it, minxla_compiler::cpu::Stage::Weights(_))),
            "{weight:?}"
        );
    }
}

#[test]
fn a_gpu_reads_the_vector_once_for_many_rows() {
    for dtype in [F32, Bf16] {
        let [matrix, x] =
            [[576, 512], [1, 512]].map(|shape| noise(&shape, 1).astype(dtype).to_device(&CPU));
        tree::eval(&[matrix.clone(), x.clone()]).unwrap();
        let y = Dense::from_weights(Weight::new(matrix), None).apply(&x);
        let moved = counts(&tooling::graph_of(&y).unwrap().0).sector_bytes as usize;
        assert!(moved * 10 <= 576 * 512 * dtype.bytes() * 11, "{moved}");
    }
}

#[test]
fn a_quantised_layer_is_looked_up_differentiated_mapped_and_saved() {
    for weight in &encodings(80, 100)[3..] {
        let ids = Array::from_slice([2, 2], &[79, 0, 3, 3]);
        let table = Embedding::from_weights(weight.clone());
        assert_eq!(floats(&table.apply(&ids)), floats(&weight.to_array().take(&ids, 0)));
        assert!(floats(&table.apply(&Array::from(80))).iter().all(|it| it.is_nan()));

        let (dense, x) = (Dense::from_weights(weight.clone(), None), noise(&[3, 100], 2));
        let slopes = grad(|x: &Array| dense.apply(x).sum_all())(&x);
        assert_close(&slopes.get(1), &weight.to_array().sum([0]), 1e-5);
        assert_close(&vmap(|x: &Array| dense.apply(x))(&x), &dense.apply(&x), 1e-5);
        assert_eq!(dense.apply(&x.astype(Bf16)).dtype().unwrap(), Bf16);
        assert!(
            dense
                .apply(&noise(&[3, 128], 2))
                .shape()
                .unwrap_err()
                .message()
                .contains("100 features")
        );

        let file = tempfile::NamedTempFile::new().unwrap();
        io::save(file.path(), &dense).unwrap();
        assert_eq!(
            floats(&io::restore(file.path(), &dense).unwrap().apply(&x)),
            floats(&dense.apply(&x))
        );
    }
    assert!(Weight::new(noise(&[3], 1)).shape().is_err());
    assert!(Weight::from_codes(noise(&[1, 1, 32], 1), noise(&[1, 1], 1)).shape().is_err());
}

#[test]
fn dense_and_attention_use_tensor_cores_for_f32_only_if_asked() {
    let (x, mut dense) = (noise(&[128, 128], 1), Dense::from_weights(noise(&[128, 128], 2), None));
    let uses_tf32 = |y: &Array| {
        let plan = compile(&tooling::graph_of(y).unwrap().0, Target::AMPERE).unwrap();
        plan.kernels.iter().any(|kernel| kernel.ptx.contains("tf32"))
    };
    let attention = minxla::nn::Attention::new();
    assert!(!uses_tf32(&dense.apply(&x)) && !uses_tf32(&attention.apply(&x, &x, &x)));
    dense.precision = Precision::Tf32;
    assert!(uses_tf32(&dense.apply(&x)));
    assert!(uses_tf32(&attention.precision(Precision::Tf32).apply(&x, &x, &x)));
}
