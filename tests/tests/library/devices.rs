//! `pmap`.

use super::{assert_close, floats, noise};
use minxla::{Array, Axis, Code, DType, Device, grad, jit, pmap, scan};

fn open(name: &str, count: usize) -> Vec<Device> {
    Device::builder().name(name).count(count).open_all().unwrap()
}

#[test]
fn the_mean_of_the_shares_gradients_is_that_of_the_batch() {
    let (weight, batch) = (noise(&[5, 3], 1), noise(&[12, 5], 2));
    let slope = |x: &Array| grad(|w: &Array| x.matmul(w).tanh().square().mean_all())(&weight);
    for name in ["cpu", "sim"] {
        let mapped = pmap(&open(name, 3), |axis, x: &Array| axis.mean(&slope(x)));
        for got in mapped(&batch.split::<3>(0)).unwrap() {
            assert_close(&got, &slope(&batch), 1e-5);
        }
    }
}

#[test]
fn numbers_are_summed_and_gathered_in_loops_too() {
    for dtype in [DType::U8, DType::I64, DType::Bf16, DType::F64, DType::C64] {
        let mapped = pmap(&open("cpu", 3), |axis, x: &Array| {
            let own = x + axis.index().astype(dtype);
            let pass = |x: &Array, _: &Array| (axis.sum(x), ());
            let (total, ()) = scan(pass, &own, &Array::zeros([2], DType::F32));
            [total, axis.gather(&own)].map(|it| it.real().astype(DType::F32))
        });
        for [total, all] in mapped(&vec![Array::ones([2], dtype); 3]).unwrap() {
            assert_eq!(floats(&total), [18.0; 2], "{dtype}");
            assert_eq!(floats(&all), [1.0, 1.0, 2.0, 2.0, 3.0, 3.0], "{dtype}");
        }
    }
}

/// It would be the gradient of all the devices' losses together, which few would expect.
#[test]
fn a_sum_has_no_derivative() {
    let slope = |axis: &Axis, x: &Array| grad(|x: &Array| axis.sum(x))(x);
    let error = pmap(&open("cpu", 2), slope)(&[2f32, 5.0].map(Array::from)).unwrap_err();
    assert!(error.fix().unwrap().contains("each device's own gradient"), "{error}");
}

#[test]
fn mistakes_are_errors() {
    let sum = |axis: &Axis, x: &Array| axis.sum(x);
    let devices = open("cpu", 2);
    let [short, long] = [[2], [3]].map(|shape| Array::zeros(shape, DType::F32));
    let twice = [devices[0].clone(), devices[0].clone()];
    for (devices, args, expected) in [
        (&devices[..], vec![short.clone()], "is given 1 arguments"),
        (&devices, vec![short.clone(), long], "not alike"),
        (&twice, vec![short.clone(); 2], "not all different"),
        (&[], vec![], "has 0 devices"),
    ] {
        let error = pmap(devices, sum)(&args).unwrap_err();
        assert!(
            error.code() == Code::InvalidOperation && error.to_string().contains(expected),
            "{error}"
        );
    }
    let nested = jit(|x: &Array| {
        let error = pmap(&devices, sum)(&[x.clone(), x.clone()]).unwrap_err();
        assert!(error.message().contains("within another transform"), "{error}");
        x + 1
    });
    assert_eq!(floats(&nested(&short)), [1.0; 2]);
}
