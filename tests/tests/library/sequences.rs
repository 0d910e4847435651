//! Rotary embeddings, resizing, reflection, transposed convolutions and sampling.

use super::{CPU, SIM, assert_close, floats, noise, on_sim};
use minxla::random::{self, Sampling};
use minxla::{Array, Conv, DType, Interpolation, Padding, nn, vjp};

fn line(elements: &[f32]) -> Array {
    on_sim(Array::from_slice([elements.len()], elements))
}

#[test]
fn rotary_turns_each_pair_by_its_angle_and_leaves_the_rest() {
    let x = line(&[1.0, 2.0, 3.0, 4.0, 5.0]);
    let turn = |[a, b]: [f32; 2], angle: f32| {
        [a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()]
    };
    let mut rotary = nn::Rotary::new(4, 100.0);
    let ([a, c], [b, d]) = (turn([1.0, 3.0], 7.0), turn([2.0, 4.0], 0.7));
    assert_close(&rotary.apply(&x, &Array::from(7)), &line(&[a, b, c, d, 5.0]), 1e-6);
    rotary.is_interleaved = true;
    let ([a, b], [c, d]) = (turn([1.0, 2.0], 7.0), turn([3.0, 4.0], 0.7));
    let turned = rotary.apply(&x.broadcast_to([3, 2, 5]), &Array::from_slice([2], &[0, 7]));
    assert_close(&turned.get(2), &Array::stack(&[x.clone(), line(&[a, b, c, d, 5.0])], 0), 1e-6);
    assert!(rotary.apply(&x.get(..3), &Array::from(0)).shape().is_err());
}

/// The expected values are those of `jax.image.resize`.
#[test]
fn resizing_gives_what_jax_does() {
    let x = line(&[1.0, 4.0, 2.0, 8.0, 5.0]);
    let cases: [(Interpolation, &[f32]); 6] = [
        (Interpolation::Nearest, &[1.0, 2.0, 5.0]),
        (Interpolation::Nearest, &[1.0, 4.0, 4.0, 2.0, 8.0, 8.0, 5.0]),
        (Interpolation::Linear, &[2.2857141, 3.7777777, 6.285714]),
        (Interpolation::Linear, &[1.0, 2.7142856, 3.4285712, 2.0, 6.285715, 6.714286, 5.0]),
        (Interpolation::Cubic, &[2.1230772, 3.8976753, 6.3692317]),
        (
            Interpolation::Cubic,
            &[0.8252427, 2.8116345, 3.5597682, 2.0, 6.708456, 7.0775633, 4.8252425],
        ),
    ];
    for (interpolation, want) in cases {
        assert_close(&x.resize([want.len()], interpolation), &line(want), 1e-6);
    }
    let image = Array::arange(6, DType::U8).reshape([2, 3]).to_device(&CPU);
    assert_eq!(floats(&image.resize([1, 1], Interpolation::Linear)), [2.5]);
    assert!(image.resize([4], Interpolation::Linear).shape().is_err());
}

#[test]
fn reflection_may_be_wider_than_the_array() {
    let padded = line(&[1.0, 2.0, 3.0]).pad_reflect([(5, 3)]);
    assert_eq!(floats(&padded), [2.0, 1.0, 2.0, 3.0, 2.0, 1.0, 2.0, 3.0, 2.0, 1.0, 2.0]);
    assert_eq!(floats(&line(&[7.0]).pad_reflect([(1, 1)])), [7.0; 3]);
    assert!(line(&[]).pad_reflect([(1, 0)]).shape().is_err());
    assert_eq!(floats(&line(&[1e-3, 1.0, 1e10]).log10()), [-3.0, 0.0, 10.0]);
}

#[test]
fn a_transposed_convolution_is_the_gradient_of_the_convolution() {
    let explicit =
        Conv::new().stride([2, 3]).dilation([2, 1]).padding(Padding::Explicit(vec![(1, 2)]));
    let same = Conv::new().stride([2, 4]).padding(Padding::Same);
    for (options, extra, device) in
        [(explicit, [0, 2], &*SIM), (same, [0, 0], &*CPU), (Conv::new(), [0, 0], &*CPU)]
    {
        let (x, filter) = (noise(&[2, 4, 5, 3], 1).to_device(device), noise(&[3, 2, 3, 4], 2));
        let y = x.conv(&filter, &options.clone().transposed().output_padding(extra));
        let (forth, pull_back) =
            vjp(|y: &Array| y.conv(&filter.transpose([0, 1, 3, 2]), &options), &y);
        assert_eq!(forth.shape().unwrap(), x.shape().unwrap());
        assert_close(&y, &pull_back(&x), 1e-5);
    }
    let same = Conv::new().stride([4]).padding(Padding::Same).transposed();
    assert_eq!(
        noise(&[1, 5, 1], 1).conv(&noise(&[2, 1, 1], 2), &same).shape().unwrap(),
        [1, 20, 1]
    );
}

#[test]
fn sampling_draws_from_the_tokens_that_it_keeps() {
    let draws = 20_000;
    let logits = Array::from_slice([4], &[0.1f32, 0.4, 0.2, 0.3]).log().to_device(&CPU);
    let shares = |sampling| {
        let tokens = random::sample(&random::key(1), &logits.broadcast_to([draws, 4]), sampling);
        nn::one_hot(&tokens, 4).mean([0])
    };
    let plain = Sampling::with_temperature(1.0);
    for (sampling, weights) in [
        (Sampling::with_temperature(0.0), [0.0, 1.0, 0.0, 0.0]),
        (Sampling::with_temperature(0.5), [1.0, 16.0, 4.0, 9.0]),
        (plain.top_k(2), [0.0, 4.0, 0.0, 3.0]),
        (plain.top_k(9).top_p(0.75), [0.0, 4.0, 2.0, 3.0]),
        (plain.top_p(1e-9), [0.0, 1.0, 0.0, 0.0]),
    ] {
        assert_close(&shares(sampling), &(line(&weights) / weights.iter().sum::<f32>()), 0.03);
    }
    for wrong in [Sampling::with_temperature(-1.0), plain.top_k(0), plain.top_p(f64::NAN)] {
        assert!(shares(wrong).shape().is_err());
    }
}

#[test]
fn gelu_in_f32_is_as_near_to_that_in_f64_as_its_slope_allows() {
    let x = Array::linspace(-12.0, 12.0, 24_001, DType::F32).to_device(&CPU);
    let exact = nn::gelu(&x.astype(DType::F64));
    let errors =
        ((nn::gelu(&x) - &exact) / exact.abs().maximum(1e-300)).abs() / (x.square() / 2 + 6);
    assert!(errors.max([0]).item::<f64>().unwrap() < f64::from(f32::EPSILON));
    let curvature = minxla::grad(minxla::grad(nn::gelu))(&Array::from(0f32).to_device(&CPU));
    assert_close(&curvature, &Array::from(std::f32::consts::FRAC_2_PI.sqrt()), 1e-4);
}
