//! Types, shapes and edge cases of the functions on arrays.

use super::{counting, floats, on_sim};
use half::f16;
use minxla::{Array, Conv, DType, Padding, grad, nn, random};
use ndarray::array;

#[test]
fn types_are_promoted_as_in_jax() {
    use DType::*;
    let of = |dtype| Array::zeros([], dtype);
    for (a, b, both) in [
        (Bool, U8, U8),
        (U8, I8, I16),
        (U16, I64, I64),
        (U32, I16, I64),
        (U64, I8, F64),
        (I64, F16, F16),
        (F16, Bf16, F32),
        (F32, F64, F64),
    ] {
        assert_eq!([of(a) + of(b), of(b) * of(a)].map(|it| it.dtype().unwrap()), [both; 2]);
    }
    let results = [
        of(F16) * 2.0,
        2 * of(U8),
        of(I64) + 0.5,
        of(Bool) + 1,
        of(I32) / 2,
        of(I8).sum([]),
        of(I16).exp(),
        of(Bool).select(1, 2.0),
    ];
    assert_eq!(results.map(|it| it.dtype().unwrap()), [F16, U8, F32, I32, F32, I32, F32, F32]);
}

#[test]
fn functions_give_what_numpy_gives() {
    let x = on_sim(array![[1f32, -2.0], [3.0, 4.0]].reversed_axes()).t();
    assert_eq!(x.to_ndarray::<f32>().unwrap(), array![[1.0, -2.0], [3.0, 4.0]].into_dyn());
    let (row, stack) = (x.slice(1..2, 0).reshape([2]), counting(&[2, 1, 1, 2]));
    for (array, expected) in [
        (x.matmul(&row), &[-5.0, 25.0][..]),
        (row.matmul(&x), &[15.0, 10.0]),
        (stack.matmul(&x), &[3.0, 4.0, 11.0, 8.0]),
        (stack.matmul(&counting(&[2, 2, 1])), &[1.0, 3.0, 3.0, 13.0]),
        (x.less(0).select(&row, 9), &[9.0, 4.0, 9.0, 9.0]),
        (Array::concatenate(&[&x.min([-1]), &x.mean([0])], 0), &[-2.0, 3.0, 2.0, 1.0]),
        (x.relu().minimum(3.5) - x.trace(), &[-4.0, -5.0, -2.0, -1.5]),
        ((&x * 1000).softmax(0), &[0.0, 0.0, 1.0, 1.0]),
        (counting(&[1, 5, 1]).max_pool([2], [2], Padding::Same), &[1.0, 3.0, 4.0]),
        (
            counting(&[1, 4, 1])
                .conv(&counting(&[3, 1, 1]), &Conv::new().stride([2]).padding(Padding::Same)),
            &[5.0, 3.0],
        ),
        (counting(&[1, 3, 1]).max_pool([1 << 40], [1], Padding::Same), &[2.0, 2.0, 2.0]),
        (
            counting(&[1, 5, 1]).max_pool([4], [9], Padding::Explicit(vec![(2, 9)])),
            &[1.0, f32::NEG_INFINITY],
        ),
        (on_sim(200u8).abs().floor() / 256, &[0.78125]),
        (counting(&[0, 2]).sum([0]), &[0.0, 0.0]),
        (counting(&[0, 2]).exp(), &[]),
        (random::uniform(&on_sim(random::key(5)), [3]), &[0.46637988, 0.92088103, 0.73581016]),
    ] {
        assert_eq!(floats(&array), expected);
    }
    assert_eq!(on_sim(Array::full([70_000], f16::ONE)).mean([0]).item::<f16>().unwrap(), f16::ONE);
}

#[test]
fn an_array_prints_its_elements_or_its_error() {
    assert_eq!(counting(&[2, 2]).to_string(), "[[0.0, 1.0],\n [2.0, 3.0]]");
    assert_eq!(format!("{:.2}", counting(&[2]) / 3), "[0.00, 0.33]");
    assert!(counting(&[2]).get(2).to_string().starts_with("error[invalid-operation]: get(f32[2])"));
}

#[test]
fn formulas_hold_at_their_edges() {
    let (large, x) = (on_sim(Array::full([2, 64], f16::from_f32(40.0))), counting(&[3, 4]));
    let padded = nn::causal_mask(3) & Array::from_slice([3], &[false, true, true]);
    let slopes = grad(|x: &Array| nn::attention(x, x, x, Some(&padded)).get(1..).sum_all())(&x);
    let decayed = nn::AdamW::new(&[x.clone(), x.get(0)], 1.0)
        .weight_decay_by(|_, shape| shape.len() as f64 - 1.0);
    for (array, expected) in [
        (nn::attention(&large, &large, &large, None).get((0, 0)), &[40.0][..]),
        (slopes.is_finite().all([0, 1]), &[1.0]),
        ((nn::binary_cross_entropy(&on_sim(15f32), &1.into()) * 1e9).round(), &[306.0]),
        (on_sim(Array::linspace(1.0, 10.0, 10, DType::I32)).get(5..8), &[6.0, 7.0, 8.0]),
        (on_sim(Array::linspace(-3.0, 3.0, 5, DType::I32)), &[-3.0, -2.0, 0.0, 1.0, 3.0]),
        (grad(grad(grad(grad(|x: &Array| x.pow(2)))))(&on_sim(0f32)), &[0.0]),
        (on_sim(-2f32).astype(DType::Bf16).sign().pow(257) * on_sim(2f32).pow(-2), &[-0.25]),
        (x.get(0).set(Array::from(u64::MAX), 9), &[0.0, 1.0, 2.0, 3.0]),
        (counting(&[1, 3, 1]).max_pool([5], [1], Padding::Valid), &[]),
        (
            random::fold_in(&on_sim(random::key(0)), Array::from(3u64))
                .equal(random::fold_in(&random::key(0), 3)),
            &[1.0, 1.0],
        ),
        (
            Array::concatenate(
                &decayed
                    .update(&[x.clone(), x.get(0)], &[x.zeros_like(), x.get(0).zeros_like()])
                    .0
                    .map(|it| it.flatten(0).get(3..4))
                    .each_ref(),
                0,
            ),
            &[0.0, 3.0],
        ),
    ] {
        assert_eq!(floats(&array.astype(DType::F32)), expected);
    }
}
